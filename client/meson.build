# The client library depends only on the C++ runtime.
client_include = include_directories('include')
client_lib = static_library('systole-client', 'attachment.cpp', 'daemon_connection.cpp', 'event_notifier.cpp', 'event_stream.cpp',
                            'follower.cpp', 'group_view.cpp', 'service.cpp', 'threshold_tracker.cpp', 'trusted_owners.cpp',
                            link_with: endpoint_lib, include_directories: root, gnu_symbol_visibility: 'inlineshidden')
client_dep = declare_dependency(link_with: client_lib, include_directories: root, dependencies: threads)

libsystole = shared_library('systole', 'c_control.cpp', 'c_events.cpp', 'c_group.cpp', 'c_reader.cpp', 'c_service.cpp',
                            include_directories: client_include,
                            dependencies: client_dep, gnu_symbol_visibility: 'inlineshidden', soversion: 0,
                            link_args: '-Wl,-z,nodelete',  # a closed service's liveness thread may still be running
                            install: true)
libsystole_dep = declare_dependency(link_with: libsystole, include_directories: client_include)

install_headers('include/systole/systole.h', 'include/systole/systole.hpp', subdir: 'systole')
import('pkgconfig').generate(libsystole, description: 'Reads the verdicts of a systole heartbeat engine')

import('pkgconfig').generate(name: 'systole-detect', description: 'Failure detectors, as C++20 headers')

meson.override_dependency('systole', libsystole_dep)
meson.override_dependency('systole-detect', declare_dependency(include_directories: client_include))
if meson.is_subproject()
  subdir_done()
endif

examples = [executable('reader', 'examples/reader.c', dependencies: libsystole_dep)]
examples += executable('failover', 'examples/failover.cpp', dependencies: libsystole_dep)
examples += executable('dispatcher', 'examples/dispatcher.cpp', dependencies: libsystole_dep)
examples += executable('embedded', 'examples/embedded.cpp', include_directories: client_include)

python_dir = get_option('python_dir')
if python_dir == ''
  # For the prefix /usr/local, Meson's default directory is not on the search path of Debian's Python.
  python_query = run_command(find_program('/usr/bin/python3', 'python3'), '-c', '''import site, sys
print(next((path for path in site.getsitepackages() if path.startswith(sys.argv[1])), "lib/python3/dist-packages"))''',
                         get_option('prefix') / 'lib/', check: true)
  python_dir = python_query.stdout().strip()
endif
install_subdir('python/systole', install_dir: python_dir, exclude_directories: '__pycache__')
