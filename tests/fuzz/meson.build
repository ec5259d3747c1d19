fuzz_target_deps = [daemon_dep, cluster_dep, group_cluster_dep, trace_dep, libsystole_dep]
fuzz_targets_dep = declare_dependency(
  link_with: static_library('fuzz-targets', 'bfd.cpp', 'control.cpp', 'detector.cpp', 'frames.cpp', 'group.cpp',
                            'packet_mutator.cpp', 'native.cpp', 'segment.cpp', 'trace.cpp',
                            dependencies: fuzz_target_deps, override_options: test_options),
  link_args: '-Wl,--wrap=getaddrinfo', dependencies: fuzz_target_deps)

test_suites += {'fuzz': {'sources': files('replay_test.cpp'), 'dependencies': [fuzz_targets_dep]}}

# Linking needs clang's -fsanitize=fuzzer; `./dev fuzz` builds it.
executable('systole-fuzz', 'main.cpp', dependencies: fuzz_targets_dep, link_args: '-fsanitize=fuzzer',
           build_by_default: false)
