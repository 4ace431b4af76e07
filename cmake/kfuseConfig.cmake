include(${CMAKE_CURRENT_LIST_DIR}/kfuseTargets.cmake)
include(${CMAKE_CURRENT_LIST_DIR}/kfuseAddModel.cmake)
