install_headers('time.hpp', 'duration_text.hpp', subdir: 'systole/time')

core_sources += files('device_clock_map.cpp', 'tsc_clock.cpp')
