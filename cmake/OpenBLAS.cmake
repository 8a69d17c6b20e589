# Vendors OpenBLAS from the scipy-openblas32 package into proa/_libs, and sets PROA_OPENBLAS_NAME
# to the library's file name. Nothing links to it: csrc/kernels/blas.cc opens it on first use.

# Importing the package would load the library, so only its list of files is read.
execute_process(
  COMMAND "${Python_EXECUTABLE}" -c
          "from importlib.metadata import files; print(*(f.locate() for f in files('scipy-openblas32')), sep=';')"
  OUTPUT_VARIABLE openblas_files
  OUTPUT_STRIP_TRAILING_WHITESPACE
  RESULT_VARIABLE openblas_status
  ERROR_QUIET)
if(NOT openblas_status EQUAL 0)
  message(FATAL_ERROR "Building Proa needs scipy-openblas32, which ${Python_EXECUTABLE} cannot find")
endif()

# Some releases bring a Fortran runtime along, which the library looks for next to itself.
set(openblas_libraries ${openblas_files})
list(FILTER openblas_libraries INCLUDE REGEX "/lib[^/]*\\.(so[.0-9]*|dylib)$")
set(openblas_library ${openblas_libraries})
list(FILTER openblas_library INCLUDE REGEX "/libscipy_openblas[^/]*$")
set(openblas_notice ${openblas_files})
list(FILTER openblas_notice INCLUDE REGEX "/LICENSE\\.txt$")
if(NOT openblas_library OR NOT openblas_notice)
  message(FATAL_ERROR "The scipy-openblas32 package lacks its library or its licence notice")
endif()

list(GET openblas_library 0 openblas_library)
list(GET openblas_notice 0 openblas_notice)
get_filename_component(PROA_OPENBLAS_NAME "${openblas_library}" NAME)

install(PROGRAMS ${openblas_libraries} DESTINATION proa/_libs)
install(FILES "${openblas_notice}" DESTINATION proa/_libs RENAME LICENSE-OpenBLAS.txt)
