# What is installed, and the Debian package of it.
include(GNUInstallDirs)
configure_file(bin2onnx.1.in bin2onnx.1 @ONLY)
install(TARGETS bin2onnx)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/bin2onnx.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
install(FILES bin2onnx.bash DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions
        RENAME bin2onnx)
install(FILES ../README.md ../LICENSE TYPE DOC)
install(DIRECTORY ../docs TYPE DOC)
install(FILES ../CHANGELOG.md TYPE DOC)
install(PROGRAMS ../examples/folder.sh DESTINATION ${CMAKE_INSTALL_DOCDIR}/examples)

set(CPACK_GENERATOR DEB)
set(CPACK_STRIP_FILES ON)
set(CPACK_PACKAGE_CONTACT "The bin2onnx project")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "decompiler for neural-network executables")
set(CPACK_PACKAGE_DESCRIPTION "It recovers the model from x86-64 code that a deep-learning compiler made,
as ONNX or for PyTorch, and checks the model against the code.")
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
# For the graph in the HTML report, and for linking object files.
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "graphviz, gcc | c-compiler, libc6-dev")
include(CPack)
