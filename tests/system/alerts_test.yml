# For `promtool test rules`. Node "ok" has transient faults that must fire no alert; node "bad" has persistent ones.
rule_files: [../../deploy/alerts.yml]
evaluation_interval: 30s
tests:
  - name: the node itself
    interval: 1m
    input_series:
      - {series: 'up{job="systole", instance="ok"}', values: 1x18 0 1}
      - {series: 'up{job="systole", instance="bad"}', values: 1x9 0x10}
      - {series: 'up{job="other", instance="other"}', values: 0x20}
      - {series: 'systole_shard_running{instance="ok", shard="0"}', values: 1x19 0}
      - {series: 'systole_shard_running{instance="bad", shard="1"}', values: 1x9 0x10}
      - {series: 'systole_shard_link_up{instance="ok", shard="0"}', values: 1x19 0}
      - {series: 'systole_shard_link_up{instance="bad", shard="0"}', values: 1x9 0x10}
      - {series: 'systole_shard_link_up{instance="bad", shard="1"}', values: 1x9 0x10}
      - {series: 'systole_shard_blind_seconds_total{instance="ok", shard="0"}', values: 0+1x20}
      - {series: 'systole_shard_blind_seconds_total{instance="bad", shard="1"}', values: 0+6x20}
      - {series: 'systole_shard_faults_total{instance="ok", shard="0"}', values: 0 1x19}
      - {series: 'systole_shard_faults_total{instance="bad", shard="1"}', values: 0x17 1x2}
      - {series: 'systole_shard_busy_seconds_total{instance="ok", shard="0"}', values: 0+45x20}
      - {series: 'systole_shard_busy_seconds_total{instance="bad", shard="1"}', values: 0+58x20}
      - {series: 'systole_packets_lost_total{instance="ok", shard="0"}', values: 0x16 5000x3}
      - {series: 'systole_packets_lost_total{instance="bad", shard="1"}', values: 0+10x20}
      - {series: 'systole_packets_unsent_total{instance="ok", shard="0"}', values: 0x16 5000x3}
      - {series: 'systole_packets_unsent_total{instance="bad", shard="1"}', values: 0+10x20}
      - {series: 'systole_packets_dropped_total{instance="ok", shard="0", reason="replayed"}', values: 0+10x20}
      - {series: 'systole_packets_dropped_total{instance="bad", shard="1", reason="bad_mac"}', values: 0+10x20}
      - {series: 'systole_peer_capacity{instance="ok"}', values: 1004096x20}
      - {series: 'systole_peers{instance="ok", state="alive"}', values: 1000000x20}
      - {series: 'systole_peer_capacity{instance="bad"}', values: 5000x20}
      - {series: 'systole_peers{instance="bad", state="alive"}', values: 4900x20}
      - {series: 'systole_peers{instance="bad", state="left"}', values: 50x20}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="SystoleDown", instance="bad"}', value: 1}
          - {labels: '{alertname="SystoleShardHalted", instance="bad"}', value: 1}
          - {labels: '{alertname="SystoleLinkDown", instance="bad"}', value: 1}
          - {labels: '{alertname="SystoleOftenBlind", instance="bad"}', value: 1}
          - {labels: '{alertname="SystoleNodeFault", instance="bad"}', value: 1}
          - {labels: '{alertname="SystoleShardBusy", instance="bad"}', value: 1}
          - {labels: '{alertname="SystoleLosingPackets", instance="bad"}', value: 1}
          - {labels: '{alertname="SystoleCannotSend", instance="bad"}', value: 1}
          - {labels: '{alertname="SystoleWrongKey", instance="bad"}', value: 1}
          - {labels: '{alertname="SystoleNearlyFull", instance="bad"}', value: 1}

  - name: its peers and its group
    interval: 1m
    input_series:
      # 100 peers fail in the last minute.
      - {series: 'systole_peers{instance="ok", state="alive"}', values: 100x19 0}
      - {series: 'systole_peers{instance="ok", state="suspect"}', values: 0x19 100}
      - {series: 'systole_transitions_total{instance="ok", to="suspect"}', values: 0x19 100}
      - {series: 'systole_peer_state{instance="ok", peer="db", state="late"}', values: 1x20}
      - {series: 'systole_group_stale{instance="ok"}', values: 0x19 1}
      - {series: 'systole_group_voting{instance="ok"}', values: 1x17 0x2}
      - {series: 'systole_peers{instance="one", state="alive"}', values: 0x20}
      - {series: 'systole_peers{instance="one", state="dead"}', values: 1x20}
      - {series: 'systole_peers{instance="bad", state="alive"}', values: 3x20}
      - {series: 'systole_peers{instance="bad", state="suspect"}', values: 2x20}
      - {series: 'systole_peers{instance="bad", state="dead"}', values: 2x20}
      - {series: 'systole_transitions_total{instance="bad", to="suspect"}', values: 0+1x20}
      # The alert keeps firing when a suspect peer becomes dead.
      - {series: 'systole_peer_state{instance="bad", peer="db", state="suspect"}', values: 1x19 stale}
      - {series: 'systole_peer_state{instance="bad", peer="db", state="dead"}', values: _x20 1}
      - {series: 'systole_group_stale{instance="bad"}', values: 0x9 1x10}
      - {series: 'systole_group_voting{instance="bad"}', values: 1x9 0x10}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="SystolePeersFailed", instance="one"}', value: 1}
          - {labels: '{alertname="SystolePeersFailed", instance="bad"}', value: 1}
          - {labels: '{alertname="SystoleMostPeersFailed", instance="bad"}', value: 1}
          - {labels: '{alertname="SystolePeerFailed", instance="bad"}', value: 1}
          - {labels: '{alertname="SystolePeersFlapping", instance="bad"}', value: 1}
          - {labels: '{alertname="SystoleGroupStale", instance="bad"}', value: 1}
          - {labels: '{alertname="SystoleMemberNotVoting", instance="bad"}', value: 1}
    alert_rule_test:
      - alertname: SystolePeerFailed
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, instance: bad, peer: db}
            exp_annotations: {summary: "db is suspect or dead, as seen from bad."}
