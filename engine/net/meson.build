core_sources += files('keys.cpp')
