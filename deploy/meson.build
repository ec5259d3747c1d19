# Data files, the systemd unit, man pages and bash completion. Installing them starts no service.
prefix = get_option('prefix')
shared_files = get_option('datadir') / 'systole'

install_data('af-xdp.conf', 'alerts.yml', 'dashboard.json', 'systole.toml', 'vfio.conf', install_dir: shared_files)
install_data('sysusers.conf', rename: 'systole.conf', install_dir: 'lib/sysusers.d')
install_emptydir(get_option('sysconfdir') / 'systole')

configure_file(input: 'systole.service.in', output: 'systole.service', install_dir: 'lib/systemd/system',
               configuration: {'bindir': prefix / get_option('bindir'), 'datadir': prefix / shared_files,
                               'config': prefix / get_option('sysconfdir') / 'systole/systole.toml'})

if meson.can_run_host_binaries()
  foreach page : [[systole_exe, 'systole', '1'], [systoled_exe, 'systoled', '8']]
    custom_target(output: page[1] + '.' + page[2], command: [page[0], '--print-manual'], capture: true,
                  install: true, install_dir: get_option('mandir') / 'man' + page[2])
    custom_target(output: page[1], command: [page[0], '--print-completion'], capture: true,
                  install: true, install_dir: get_option('datadir') / 'bash-completion/completions')
  endforeach
endif
