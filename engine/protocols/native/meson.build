core_sources += files(
  'codec.cpp',
  'discovery_handler.cpp',
  'module.cpp',
  'monitor.cpp',
  'sender.cpp',
  'service_offers.cpp',
  'service_table.cpp',
  'stream_mac.cpp',
  'subscription_table.cpp',
)
