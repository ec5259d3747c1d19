# Header-only. These headers include each other by relative path, so they work wherever they are installed.
install_subdir('.', install_dir: get_option('includedir') / 'systole/detect', exclude_files: 'meson.build')

detect_dep = declare_dependency(include_directories: root)
