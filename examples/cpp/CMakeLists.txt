# Builds each example against an installed nestra:
#   cmake -S examples/cpp -B build/examples -DCMAKE_PREFIX_PATH=<where it is> && cmake --build build/examples
cmake_minimum_required(VERSION 3.22)
project(nestra_examples LANGUAGES CUDA)
find_package(nestra REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cu)
foreach(source IN LISTS sources)
    cmake_path(GET source STEM name)
    add_executable(${name} ${source})
    target_link_libraries(${name} PRIVATE nestra::nestra)
endforeach()
configure_file(tubes.txt tubes.txt COPYONLY)
