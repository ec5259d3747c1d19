driver_sources = files('driver_table.cpp', 'ip_stack/ip_stack.cpp', 'ip_stack/session_tables.cpp',
                       'steering/software_steering.cpp', 'uring/link_monitor.cpp', 'uring/listener_sockets.cpp',
                       'uring/source_sockets.cpp', 'uring/udp_port.cpp', 'uring/udp_socket.cpp',
                       'uring/uring_driver.cpp')
driver_deps = [core_dep, dependency('liburing'), dependency('libmnl')]

if get_option('dpdk')
  # A separate library keeps DPDK's compiler flags out of the other targets.
  # rte_eth_read_clock needs ALLOW_EXPERIMENTAL_API.
  dpdk = declare_dependency(dependencies: dependency('libdpdk', include_type: 'system'),
                            compile_args: '-DALLOW_EXPERIMENTAL_API')
  dpdk_lib = static_library('systole-dpdk', 'dpdk/dpdk_driver.cpp', 'dpdk/environment.cpp', 'dpdk/flow_steering.cpp',
                            'dpdk/port.cpp', dependencies: [core_dep, dpdk, dependency('numa')])
  driver_deps += declare_dependency(link_with: dpdk_lib)
else
  driver_sources += files('dpdk/dpdk_stub.cpp')
endif

drivers_dep = declare_dependency(
  link_with: static_library('systole-drivers', driver_sources, dependencies: driver_deps),
  dependencies: driver_deps)

sim_dep = declare_dependency(
  link_with: static_library('systole-sim', 'sim/network.cpp', dependencies: core_dep, build_by_default: false),
  dependencies: core_dep)
