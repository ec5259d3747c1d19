core_sources += files(
  'authentication.cpp',
  'monitor.cpp',
  'protocol.cpp',
  'session.cpp',
)
