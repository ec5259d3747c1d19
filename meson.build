project('systole', 'c', 'cpp',
  version: '0.1.0',
  meson_version: '>= 1.0',
  default_options: ['cpp_std=c++20', 'c_std=c11', 'optimization=2', 'debug=false', 'warning_level=2', 'werror=true',
                    'b_ndebug=true'])

# No code reads errno after a math function, and setting it would prevent inlining sqrt.
add_project_arguments('-fno-math-errno', '-Wno-missing-field-initializers', language: 'cpp')
add_project_arguments('-DSYSTOLE_VERSION="@0@"'.format(meson.project_version()), language: 'cpp')

# Hardening, because the daemon parses untrusted packets. Sanitizers need the unfortified libc calls.
if get_option('b_sanitize') == 'none' and not meson.is_subproject()
  add_project_arguments('-fstack-protector-strong', '-U_FORTIFY_SOURCE', '-D_FORTIFY_SOURCE=2', language: ['c', 'cpp'])
endif

root = include_directories('.')
threads = dependency('threads')

# A subproject builds only the client and the detectors, which have no dependencies. Its compiler may warn differently.
builds_daemon = get_option('daemon').disable_auto_if(meson.is_subproject()).allowed()
if meson.is_subproject()
  add_project_arguments('-Wno-error', language: ['c', 'cpp'])
endif

if builds_daemon
  fmt = dependency('fmt')
  json = dependency('nlohmann_json')
endif

subdir('engine')
subdir('client')
if not builds_daemon
  subdir_done()
endif

subdir('drivers')
subdir('tools')
subdir('deploy')
if get_option('tests')
  subdir('bench')
  subdir('tests')
endif
