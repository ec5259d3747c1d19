group_deps = [dependency('libsodium')]
group_lib = static_library('group', 'codec.cpp', 'journal.cpp', 'member.cpp', 'frame_authenticator.cpp', 'vote_table.cpp',
                           include_directories: root, dependencies: group_deps)

group_dep = declare_dependency(include_directories: root, link_with: group_lib, dependencies: group_deps)
