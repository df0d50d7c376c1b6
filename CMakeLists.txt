# The C++ front: nestra::nestra is the header with the shared library, nestra::static with the
# static one. Cargo builds both. No CUDA toolkit is needed.
cmake_minimum_required(VERSION 3.22)

file(STRINGS Cargo.toml version REGEX "^version = ")
string(REGEX MATCH "[0-9.]+" version "${version}")
project(nestra VERSION ${version} LANGUAGES NONE)

find_program(NESTRA_CARGO cargo HINTS "$ENV{CARGO_HOME}/bin" "$ENV{HOME}/.cargo/bin")
if(NOT NESTRA_CARGO)
    message(FATAL_ERROR "Building nestra needs Rust (https://rustup.rs), and cargo was not found")
endif()
set(NESTRA_CARGO_DIR "${PROJECT_BINARY_DIR}/cargo" CACHE PATH "Where cargo builds nestra")
option(NESTRA_INSTALL "Install nestra's headers, libraries and package files" ${PROJECT_IS_TOP_LEVEL})

# Cargo knows what is out of date, so it runs every time.
set(lib "${PROJECT_BINARY_DIR}/lib")
set(soname "libnestra.so.${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR}")
set(built "${NESTRA_CARGO_DIR}/release/libnestra_cpp")
file(MAKE_DIRECTORY "${lib}")
add_custom_target(nestra_cargo ALL DEPENDS "${lib}/libnestra.so" "${lib}/libnestra.a")
add_custom_command(OUTPUT always COMMAND "${CMAKE_COMMAND}" -E true COMMENT "")
set_source_files_properties(always PROPERTIES SYMBOLIC ON)
add_custom_command(OUTPUT "${lib}/libnestra.so" "${lib}/libnestra.a" DEPENDS always
    COMMAND "${NESTRA_CARGO}" build --release --locked -p nestra-cpp --target-dir "${NESTRA_CARGO_DIR}"
    COMMAND "${CMAKE_COMMAND}" -E copy_if_different "${built}.so" "${lib}/${soname}"
    COMMAND "${CMAKE_COMMAND}" -E create_symlink "${soname}" "${lib}/libnestra.so"
    COMMAND "${CMAKE_COMMAND}" -E copy_if_different "${built}.a" "${lib}/libnestra.a"
    WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}"
    USES_TERMINAL VERBATIM)

function(nestra_library target name file)
    add_library(${target} INTERFACE)
    add_library(nestra::${name} ALIAS ${target})
    add_dependencies(${target} nestra_cargo)
    set_target_properties(${target} PROPERTIES EXPORT_NAME ${name})
    target_compile_features(${target} INTERFACE cxx_std_17 cuda_std_17)
    target_include_directories(${target} INTERFACE
        "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>" "$<INSTALL_INTERFACE:include>")
    target_link_libraries(${target} INTERFACE
        "$<BUILD_INTERFACE:${lib}/${file}>" "$<INSTALL_INTERFACE:$<INSTALL_PREFIX>/lib/${file}>" ${ARGN})
endfunction()
nestra_library(nestra nestra libnestra.so)
nestra_library(nestra_static static libnestra.a dl pthread m)

if(NESTRA_INSTALL)
    include(CMakePackageConfigHelpers)
    write_basic_package_version_file(nestraConfigVersion.cmake
        COMPATIBILITY SameMinorVersion ARCH_INDEPENDENT)
    configure_file(cmake/nestra.pc.in nestra.pc @ONLY)
    install(DIRECTORY include/nestra DESTINATION include)
    install(FILES "${lib}/${soname}" "${lib}/libnestra.so" "${lib}/libnestra.a" DESTINATION lib)
    install(FILES "${PROJECT_BINARY_DIR}/nestra.pc" DESTINATION lib/pkgconfig)
    install(FILES "${PROJECT_BINARY_DIR}/nestraConfigVersion.cmake" DESTINATION lib/cmake/nestra)
    install(TARGETS nestra nestra_static EXPORT nestra)
    install(EXPORT nestra NAMESPACE nestra:: FILE nestraConfig.cmake DESTINATION lib/cmake/nestra)
endif()
