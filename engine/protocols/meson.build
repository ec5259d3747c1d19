core_sources += files('protocol_list.cpp')

foreach protocol : ['native', 'bfd']
  subdir(protocol)
endforeach
