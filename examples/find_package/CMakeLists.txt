cmake_minimum_required(VERSION 3.22)
project(ask LANGUAGES CXX)

find_package(impasto 0.1 REQUIRED)

add_executable(ask ask.cpp)
target_link_libraries(ask PRIVATE impasto::impasto)
