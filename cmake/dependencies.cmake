# Finds what the build needs, and names all that is missing in one message.
# Sets mgi_needed_modules and MGI_HAVE_UCX, and gives the target PkgConfig::mgi_needs.

# Each is pkg-config's module, then the packages of apt and of dnf.
set(libraries
    expat libexpat1-dev expat-devel
    hwloc>=2.5 libhwloc-dev hwloc-devel
    jansson>=2.11 libjansson-dev jansson-devel)
if(MGI_DATA_PLANE OR MGI_SERVICES)
    list(APPEND libraries
         openssl>=1.1.1 libssl-dev openssl-devel
         libevent_core>=2.1 libevent-dev libevent-devel)
    set(headers_only libxxhash>=0.8 libxxhash-dev xxhash-devel)
endif()

set(missing)
set(for_apt)
set(for_dnf)
macro(mgi_lacks what apt_package dnf_package)
    list(APPEND missing "${what}")
    list(APPEND for_apt ${apt_package})
    list(APPEND for_dnf ${dnf_package})
endmacro()

find_program(MGI_DEFAULT_C_COMPILER NAMES cc gcc clang NO_CACHE)
if(CMAKE_C_COMPILER OR DEFINED ENV{CC} OR MGI_DEFAULT_C_COMPILER)
    enable_language(C)
else()
    mgi_lacks("a C compiler" build-essential gcc)
endif()

find_package(PkgConfig QUIET)
if(NOT PKG_CONFIG_FOUND)
    mgi_lacks("pkg-config (without which no library is found)" pkgconf pkgconf-pkg-config)
endif()
set(mgi_needed_modules)
list(APPEND libraries ${headers_only})
while(libraries)
    list(POP_FRONT libraries module apt_package dnf_package)
    if(NOT module IN_LIST headers_only)
        list(APPEND mgi_needed_modules ${module})
    endif()
    string(MAKE_C_IDENTIFIER "mgi_${module}" name)
    pkg_check_modules(${name} QUIET ${module})
    if(NOT ${name}_FOUND)
        mgi_lacks(${module} ${apt_package} ${dnf_package})
    endif()
endwhile()

# UCX is loaded at run time, so only its headers are needed.
set(MGI_HAVE_UCX 0)
if(MGI_DATA_PLANE AND MGI_UCX)
    pkg_check_modules(mgi_ucx QUIET ucx>=1.13)
    if(mgi_ucx_FOUND)
        set(MGI_HAVE_UCX 1)
    elseif(MGI_UCX STREQUAL "AUTO")
        message(STATUS "Found no headers of UCX 1.13 or later: TCP between hosts, and no RDMA")
    else()
        mgi_lacks("ucx>=1.13 (MGI_UCX=OFF does without it, and without RDMA)" libucx-dev ucx-devel)
    endif()
endif()

if(mgi_builds_python)
    if(NOT Python_EXECUTABLE AND EXISTS ${PROJECT_SOURCE_DIR}/build/venv/bin/python3)
        set(Python_EXECUTABLE ${PROJECT_SOURCE_DIR}/build/venv/bin/python3)
    endif()
    find_package(Python 3.10 QUIET COMPONENTS Interpreter Development.Module)
    if(NOT Python_FOUND)
        mgi_lacks("the headers of Python 3.10 or later" python3-dev python3-devel)
    endif()
endif()

# pip shows nothing of a build that succeeds, so a toolkit that cannot be used must stop it.
if(mgi_for_pip AND MGI_CUDA)
    find_program(MGI_NVCC nvcc PATHS /usr/local/cuda/bin NO_CACHE)
    find_program(MGI_DEFAULT_CXX_COMPILER NAMES c++ g++ clang++ NO_CACHE)
    if(MGI_NVCC AND NOT (CMAKE_CXX_COMPILER OR DEFINED ENV{CXX} OR MGI_DEFAULT_CXX_COMPILER))
        mgi_lacks("a C++ compiler for nvcc (MGI_CUDA=OFF does without GPUs)" g++ gcc-c++)
    endif()
endif()

if(missing)
    list(JOIN missing "\n  " missing)
    list(JOIN for_apt " " for_apt)
    list(JOIN for_dnf " " for_dnf)
    message(FATAL_ERROR "Building MGI needs:\n  ${missing}\n"
                        "On Debian or Ubuntu:\n  sudo apt install ${for_apt}\n"
                        "On Fedora or RHEL:\n  sudo dnf install ${for_dnf}\n")
endif()

pkg_check_modules(mgi_needs REQUIRED IMPORTED_TARGET GLOBAL ${mgi_needed_modules})
find_package(Threads REQUIRED)
