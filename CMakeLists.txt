cmake_minimum_required(VERSION 3.20)
project(bin2onnx VERSION 0.1.0 LANGUAGES C)

option(BIN2ONNX_SANITIZE "Build with ASan and UBSan" OFF)
option(BIN2ONNX_TESTS "Build the C tests" OFF)
option(BIN2ONNX_FUZZ "Build the fuzz targets with libFuzzer; needs clang" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE RelWithDebInfo)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_C_FLAGS_RELWITHDEBINFO "-O2 -g")
add_compile_definitions(_GNU_SOURCE BIN2ONNX_VERSION="${PROJECT_VERSION}")
# Contraction would round differently from the instruction being interpreted.
add_compile_options(-Wall -Wextra -Werror -ffp-contract=off)
if(BIN2ONNX_SANITIZE)
  add_compile_options(-O1 -fsanitize=address,undefined -fno-sanitize-recover=all)
  add_link_options(-fsanitize=address,undefined)
endif()
if(BIN2ONNX_FUZZ)
  # The instrumentation keeps loops from being vectorised.
  add_compile_options(-fsanitize=fuzzer-no-link -Wno-pass-failed)
endif()

find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)
pkg_check_modules(LIBS REQUIRED IMPORTED_TARGET libelf libprotobuf-c jansson openblas libarchive libseccomp)
find_library(ZYDIS_LIBRARY Zydis REQUIRED)
find_program(PROTOC_C protoc-c REQUIRED)
find_path(ONNX_PROTO_DIR onnx.proto PATH_SUFFIXES onnx REQUIRED)

set(GENERATED ${CMAKE_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${GENERATED})
add_custom_command(
  OUTPUT ${GENERATED}/onnx.pb-c.c ${GENERATED}/onnx.pb-c.h
  COMMAND ${PROTOC_C} --proto_path=${ONNX_PROTO_DIR} --c_out=${GENERATED} onnx.proto
  DEPENDS ${ONNX_PROTO_DIR}/onnx.proto)

# One library for each folder of src/. The arguments after the name are the folders that it uses.
function(add_stage name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/${name}/*.c)
  add_library(${name} STATIC ${sources})
  target_include_directories(${name} PUBLIC src)
  target_link_libraries(${name} PUBLIC ${ARGN})
endfunction()

add_library(onnx_proto STATIC ${GENERATED}/onnx.pb-c.c)
target_include_directories(onnx_proto SYSTEM PUBLIC ${GENERATED})
target_link_libraries(onnx_proto PUBLIC PkgConfig::LIBS)

add_stage(support PkgConfig::LIBS Threads::Threads m)
add_stage(graph support)
add_stage(emit graph onnx_proto)
add_stage(import graph onnx_proto)
# Their assertions would name the folder in which they were built.
foreach(stage import onnx_proto)
  target_compile_options(${stage} PRIVATE -fmacro-prefix-map=${CMAKE_SOURCE_DIR}/=)
endforeach()
add_stage(expr support)
# The interpreter handles four tags at a time, and views them both singly and in pairs.
target_compile_options(expr PUBLIC -msse4.2 -fno-strict-aliasing)
add_stage(image support)
add_stage(isa image ${ZYDIS_LIBRARY})
add_stage(target isa)
add_stage(shadow expr target)

add_stage(lift expr graph)
add_stage(replay lift shadow)
# Its loops over every element of a tensor are written to be vectorised.
target_compile_options(replay PRIVATE $<$<NOT:$<BOOL:${BIN2ONNX_SANITIZE}>>:-O3>)
add_stage(recording lift target)
add_stage(record recording replay)
set_source_files_properties(src/recording/patches.c PROPERTIES COMPILE_OPTIONS
                            $<$<NOT:$<BOOL:${BIN2ONNX_SANITIZE}>>:-O3>)
add_stage(discover record)
add_stage(check discover)
# The runner calls compiled models. It is built into bin2onnx, and never has the sanitizers in it.
file(GLOB RUNNER_SOURCES CONFIGURE_DEPENDS src/runner/*.c)
add_library(runner_code STATIC ${RUNNER_SOURCES})
add_executable(runner ${RUNNER_SOURCES})
set_target_properties(runner_code runner PROPERTIES INCLUDE_DIRECTORIES ${CMAKE_SOURCE_DIR}/src
                      COMPILE_OPTIONS "-O2;-g0;-Wall;-Wextra;-Werror" LINK_OPTIONS -s ENABLE_EXPORTS ON
                      ARCHIVE_OUTPUT_DIRECTORY ${GENERATED} RUNTIME_OUTPUT_DIRECTORY ${GENERATED})
target_link_libraries(runner PRIVATE ${CMAKE_DL_LIBS} -Wl,--no-as-needed m)
add_stage(host graph target)
add_dependencies(host runner runner_code)
set_source_files_properties(
  src/host/embedded_runner.c PROPERTIES
  COMPILE_DEFINITIONS "RUNNER_PROGRAM=\"${GENERATED}/runner\";RUNNER_ARCHIVE=\"${GENERATED}/librunner_code.a\""
  OBJECT_DEPENDS "${GENERATED}/runner;${GENERATED}/librunner_code.a")

add_stage(classify host recording)
set(CLASSIFIER_WEIGHTS ${CMAKE_SOURCE_DIR}/src/classify/weights.bin)
set_source_files_properties(
  src/classify/network.c PROPERTIES COMPILE_DEFINITIONS "CLASSIFIER_WEIGHTS=\"${CLASSIFIER_WEIGHTS}\""
  OBJECT_DEPENDS ${CLASSIFIER_WEIGHTS})

add_stage(match graph)
add_stage(verify check import match)
add_stage(report verify classify)
set(PAGE_FOLDER ${CMAKE_SOURCE_DIR}/src/report/html)
set_source_files_properties(
  src/report/html/page.c PROPERTIES COMPILE_DEFINITIONS "PAGE_FOLDER=\"${PAGE_FOLDER}\""
  OBJECT_DEPENDS "${PAGE_FOLDER}/style.css;${PAGE_FOLDER}/script.js")
# Lets the loops over whole tensors be vectorised. None of these changes a result.
foreach(stage graph check match verify)
  target_compile_options(${stage} PRIVATE -fno-trapping-math -fno-math-errno -fopenmp-simd
                         $<$<NOT:$<OR:$<BOOL:${BIN2ONNX_SANITIZE}>,$<CONFIG:Debug>>>:-O3>)
endforeach()

add_stage(driver check classify)
file(GLOB CLI_SOURCES CONFIGURE_DEPENDS src/cli/*.c)
add_executable(bin2onnx ${CLI_SOURCES})
target_link_libraries(bin2onnx PRIVATE driver report emit)
add_subdirectory(packaging)

if(BIN2ONNX_TESTS)
  enable_testing()
  add_subdirectory(tests/unit)
endif()
if(BIN2ONNX_TESTS OR BIN2ONNX_FUZZ)
  add_subdirectory(tests/fuzz)
endif()
