test_suites += {'compatibility': {
  'sources': files('stored_files_test.cpp', 'wire_messages_test.cpp'),
  'dependencies': [daemon_dep, trace_dep]}}
