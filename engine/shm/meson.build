core_sources += files('view_table_writer.cpp', 'segment_file.cpp')
