# What `cmake --install` installs, and the Debian package of it.

include(CMakePackageConfigHelpers)
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/mgi)

foreach(kind shared static)
    install(TARGETS mgi_${kind} EXPORT mgi-${kind} INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
    install(EXPORT mgi-${kind} NAMESPACE mgi:: DESTINATION ${package_folder})
endforeach()
if(MGI_DATA_PLANE)
    install(DIRECTORY include/mgi TYPE INCLUDE)
else()
    install(FILES include/mgi/mgi.h include/mgi/plan.h include/mgi/topology.h
            DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/mgi)
endif()

configure_file(cmake/mgi-config.cmake.in mgi-config.cmake @ONLY)
write_basic_package_version_file(mgi-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/mgi-config.cmake ${PROJECT_BINARY_DIR}/mgi-config-version.cmake
        DESTINATION ${package_folder})

# Its paths start from the file itself, so that the prefix may be chosen later.
file(RELATIVE_PATH libraries_to_headers ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
list(TRANSFORM mgi_needs_LIBRARIES PREPEND -l OUTPUT_VARIABLE private_libraries)
list(JOIN private_libraries " " private_libraries)
configure_file(cmake/mgi.pc.in mgi.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/mgi.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

install(FILES README.md CHANGELOG.md LICENSE TYPE DOC)
# xxHash is compiled in, and its licence asks for a notice.
install(FILES /usr/share/doc/libxxhash-dev/copyright TYPE DOC RENAME LICENSE.xxHash OPTIONAL)
install(DIRECTORY docs examples TYPE DOC)

if(MGI_TOOLS)
    add_custom_command(OUTPUT mgi.1 COMMAND mgi --manual > mgi.1 DEPENDS mgi)
    add_custom_target(mgi_manual ALL DEPENDS mgi.1)
    install(TARGETS mgi)
    install(FILES ${PROJECT_BINARY_DIR}/mgi.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
    install(FILES tools/completion.bash RENAME mgi
            DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)
endif()

if(PROJECT_IS_TOP_LEVEL)
    set(CPACK_GENERATOR DEB)
    set(CPACK_PACKAGE_CONTACT "The MGI maintainers" CACHE STRING "The package's maintainer")
    set(CPACK_STRIP_FILES ON)
    set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
    set(CPACK_DEBIAN_PACKAGE_SECTION libs)
    set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
    set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
    set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS_POLICY ">=")
    set(CPACK_DEBIAN_PACKAGE_RECOMMENDS libucx0)
    set(CPACK_DEBIAN_PACKAGE_SUGGESTS graphviz)
    include(CPack)
endif()
