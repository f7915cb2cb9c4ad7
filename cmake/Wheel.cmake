# What a wheel holds beside the Python sources.

# A wheel holds no links, so the library is one file, named as its users ask for it.
set_property(TARGET subtile PROPERTY VERSION)
set_target_properties(subtile_python PROPERTIES INSTALL_RPATH $ORIGIN/native)
install(TARGETS subtile_python DESTINATION subtile)

set(native subtile subtile_cli)
if(TARGET ggml-subtile)
  list(APPEND native ggml-subtile)
endif()
set_target_properties(${native} PROPERTIES INSTALL_RPATH $ORIGIN)
install(TARGETS ${native}
        RUNTIME DESTINATION subtile/native LIBRARY DESTINATION subtile/native NAMELINK_SKIP)
