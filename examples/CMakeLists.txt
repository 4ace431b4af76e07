add_executable(kfuse_demo demo.cpp)
target_link_libraries(kfuse_demo PRIVATE kfuse::kfuse fmt::fmt)

add_executable(kfuse_softmax_c softmax.c)
target_link_libraries(kfuse_softmax_c PRIVATE kfuse::kfuse)

add_library(kfuse_model_files STATIC common/files.cpp common/vocabulary.cpp common/weights.cpp)
kfuse_unite(kfuse_model_files)
target_include_directories(kfuse_model_files PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(kfuse_model_files PUBLIC kfuse::kfuse fmt::fmt nlohmann_json::nlohmann_json)

add_executable(kfuse_gpt2 gpt2/array.cpp gpt2/main.cpp gpt2/model.cpp)
kfuse_unite(kfuse_gpt2)
target_link_libraries(kfuse_gpt2 PRIVATE kfuse_model_files)

pkg_check_modules(pcre2 REQUIRED IMPORTED_TARGET libpcre2-8)
add_executable(kfuse_chat chat/llama.cpp chat/main.cpp chat/tokenizer.cpp)
kfuse_unite(kfuse_chat)
target_link_libraries(kfuse_chat PRIVATE kfuse_model_files PkgConfig::pcre2)
