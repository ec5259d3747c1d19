victim = executable('victim', 'victim.c', dependencies: libsystole_dep, build_by_default: false)

executable('systole-bench',
           'baseline.cpp', 'bfd.cpp', 'bfd_testbed.cpp', 'reconfiguration.cpp', 'comparison.cpp', 'detectors.cpp', 'group.cpp',
           'group_ingest.cpp', 'ingest.cpp', 'latency.cpp', 'main.cpp', 'memif.cpp', 'memory_testbed.cpp', 'reporting.cpp',
           'scaling.cpp', 'services.cpp', 'sweeps.cpp', 'tick_monitor.cpp',
           dependencies: [cli11, json, testbed_dep, trace_dep, dependency('benchmark')], link_depends: victim,
           cpp_args: '-DSYSTOLE_SOURCE="@0@"'.format(meson.project_source_root()), build_by_default: false)
