pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)

# Every FOLDER/test_*.c is a test program. It is linked with the other C files of its folder and
# with the library of src/FOLDER.
file(GLOB tests CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */test_*.c)
foreach(test ${tests})
  get_filename_component(stage ${test} DIRECTORY)
  get_filename_component(name ${test} NAME_WE)
  file(GLOB helpers CONFIGURE_DEPENDS ${stage}/*.c)
  list(FILTER helpers EXCLUDE REGEX "/test_[^/]*$")
  add_executable(${name} ${test} ${helpers})
  target_link_libraries(${name} PRIVATE ${stage} PkgConfig::CMOCKA)
  add_test(NAME ${name} COMMAND ${name})
  set_tests_properties(${name} PROPERTIES TIMEOUT 300 FAIL_REGULAR_EXPRESSION "internal error: ")
endforeach()
# It breaks graphs on purpose, to see that graph_verify notices.
set_tests_properties(test_graph PROPERTIES FAIL_REGULAR_EXPRESSION "\\[  FAILED  \\]")

# A program to be decompiled, so it must not have the sanitizers' code in it.
add_executable(network check/program/network.c)
set_target_properties(network PROPERTIES COMPILE_OPTIONS "-O2;-Wall;-Wextra;-Werror" LINK_OPTIONS -s)
add_dependencies(test_corruption network)
target_compile_definitions(test_corruption PRIVATE NETWORK_PROGRAM="$<TARGET_FILE:network>")
