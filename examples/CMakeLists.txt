add_executable(kfuse_demo demo.cpp)
target_link_libraries(kfuse_demo PRIVATE kfuse::kfuse fmt::fmt)

add_executable(kfuse_softmax_c softmax.c)
target_link_libraries(kfuse_softmax_c PRIVATE kfuse::kfuse)

add_executable(kfuse_gpt2 gpt2/array.cpp gpt2/files.cpp gpt2/main.cpp gpt2/model.cpp gpt2/weights.cpp)
kfuse_unite(kfuse_gpt2)
target_link_libraries(kfuse_gpt2 PRIVATE kfuse::kfuse fmt::fmt nlohmann_json::nlohmann_json)
