add_executable(kfuse_demo demo.cpp)
target_link_libraries(kfuse_demo PRIVATE kfuse::kfuse fmt::fmt)

add_executable(kfuse_softmax_c softmax.c)
target_link_libraries(kfuse_softmax_c PRIVATE kfuse::kfuse)

add_library(kfuse_model_files STATIC common/files.cpp common/vocabulary.cpp common/weights.cpp)
kfuse_unite(kfuse_model_files)
target_include_directories(kfuse_model_files PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(kfuse_model_files PUBLIC kfuse::kfuse fmt::fmt nlohmann_json::nlohmann_json)

# It is not linked to the library here, because the tests use it with the library's objects.
add_library(kfuse_autograd STATIC train/autograd.cpp train/models.cpp)
kfuse_unite(kfuse_autograd)
target_include_directories(kfuse_autograd PUBLIC ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)

add_executable(kfuse_train train/main.cpp)
target_link_libraries(kfuse_train PRIVATE kfuse_autograd kfuse::kfuse fmt::fmt)

pkg_check_modules(pcre2 REQUIRED IMPORTED_TARGET libpcre2-8)
add_executable(kfuse_chat chat/checkpoint.cpp chat/gguf.cpp chat/llama.cpp chat/main.cpp chat/tokenizer.cpp)
kfuse_unite(kfuse_chat)
target_link_libraries(kfuse_chat PRIVATE kfuse_model_files PkgConfig::pcre2)

# embed/ is a project of its own. Here it gets the warnings and the linter.
pkg_check_modules(utf8proc REQUIRED IMPORTED_TARGET libutf8proc)
add_library(kfuse_embed OBJECT embed/embed.c embed/wordpiece.c)
target_link_libraries(kfuse_embed PRIVATE kfuse::kfuse PkgConfig::utf8proc)
