core_sources += files('observation_clock.cpp', 'peer_table.cpp')

# A separate library, because Highway includes the source file again for each instruction set.
highway = dependency('libhwy')
scan_lib = static_library('systole-scan', 'scan_deadlines.cpp', include_directories: root, dependencies: highway)
