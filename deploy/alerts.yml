# Prometheus alert rules for systole. SystoleDown expects the scrape job to be named "systole".
groups:
  - name: systole-node
    rules:
      - alert: SystoleDown
        expr: up{job="systole"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "systoled on {{ $labels.instance }} cannot be scraped, so the states of its peers are unavailable."
      - alert: SystoleShardHalted
        expr: systole_shard_running == 0
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "The poll loop of shard {{ $labels.shard }} on {{ $labels.instance }} has stalled."
      - alert: SystoleLinkDown
        expr: max without (shard) (1 - systole_shard_link_up) == 1
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has lost a link, so the peers behind it read as unknown."
      - alert: SystoleOftenBlind
        expr: rate(systole_shard_blind_seconds_total[5m]) > 0.05
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Shard {{ $labels.shard }} on {{ $labels.instance }} is often blind, which delays verdicts. Run systole doctor."
      - alert: SystoleNodeFault
        expr: sum without (shard) (increase(systole_shard_faults_total[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} was blind for longer than a timeout."
      - alert: SystoleShardBusy
        expr: rate(systole_shard_busy_seconds_total[5m]) > 0.9
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Shard {{ $labels.shard }} on {{ $labels.instance }} is over 90% busy. Add cores or lengthen intervals."
      - alert: SystoleLosingPackets
        expr: sum without (shard) (rate(systole_packets_lost_total[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The receive queue of {{ $labels.instance }} keeps overflowing."
      - alert: SystoleCannotSend
        expr: sum without (shard) (rate(systole_packets_unsent_total[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot send some packets. Check its routes and firewall."
      - alert: SystoleWrongKey
        expr: sum without (shard, reason) (rate(systole_packets_dropped_total{reason="bad_mac"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps receiving packets that fail authentication."
      - alert: SystoleNearlyFull
        expr: systole_peer_capacity - sum without (state) (systole_peers) < 100
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has capacity for only {{ $value }} more peers."

  - name: systole-peers
    rules:
      - alert: SystolePeersFailed
        expr: sum without (state) (systole_peers{state=~"suspect|dead"}) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has {{ $value }} suspect or dead peer(s). Run systole status."
      - alert: SystoleMostPeersFailed
        expr: >-
          sum without (state) (systole_peers{state=~"suspect|dead"}) >= 3
          and sum without (state) (systole_peers{state=~"suspect|dead"}) > sum without (state) (systole_peers) / 2
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} reports most of its peers as suspect or dead. It may itself be partitioned."
      - alert: SystolePeerFailed
        expr: max without (state) (systole_peer_state{state=~"suspect|dead"}) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.peer }} is suspect or dead, as seen from {{ $labels.instance }}."
      - alert: SystolePeersFlapping
        expr: >-
          sum without (to) (increase(systole_transitions_total{to="suspect"}[5m]))
          > 2 + sum without (state) (systole_peers) / 1000
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has peers that are flapping. Run systole record and systole tune."

  - name: systole-group
    rules:
      - alert: SystoleGroupStale
        expr: systole_group_stale == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "No majority confirms the view of {{ $labels.instance }}. Run systole view."
      - alert: SystoleMemberNotVoting
        expr: systole_group_voting == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not vote, so its group tolerates one failure fewer. Run systole view."
