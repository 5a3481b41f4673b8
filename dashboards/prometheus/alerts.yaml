# Generated from dashboards/source by `make dashboards`.
groups:
- name: amdgpu-health
  rules:
  - alert: AMDGPURecurring
    expr: count without (gpu) (max without (action) ((amdgpu_health_finding{hw_id="", job="rocm-exporter", reason=~"recurring"} or gpu:amdgpu_finding_before_outage:info{job="rocm-exporter", reason=~"recurring"})) unless on (job, cluster, instance, gpu) (amdgpu_health_finding{hw_id="", job="rocm-exporter", reason=~"bad_page_limit"} or gpu:amdgpu_finding_before_outage:info{job="rocm-exporter", reason=~"bad_page_limit"})) > 1 or ignoring (gpu) (max without (action) ((amdgpu_health_finding{hw_id="", job="rocm-exporter", reason=~"recurring"} or gpu:amdgpu_finding_before_outage:info{job="rocm-exporter", reason=~"recurring"})) unless on (job, cluster, instance, gpu) (amdgpu_health_finding{hw_id="", job="rocm-exporter", reason=~"bad_page_limit"} or gpu:amdgpu_finding_before_outage:info{job="rocm-exporter", reason=~"bad_page_limit"}))
    for: 1m
    keep_firing_for: 5m
    labels:
      severity: critical
      action: replace
    annotations:
      summary: '{{ $labels.instance }}, {{ if $labels.gpu }}GPU {{ $labels.gpu }}{{ else }}GPUs{{ range printf "(amdgpu_health_finding{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,reason=''recurring''} or on (gpu) gpu:amdgpu_finding_before_outage:info{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,reason=''recurring''})" $labels.instance $labels.cluster (or $labels.gpu ".*") (or $labels.partition ".*") | query | sortByLabel "gpu" }} {{ .Labels.gpu }}{{ end }}{{ end }}: keeps failing'
      description: 'This board keeps failing, and a reboot will not mend it. It has had an uncorrectable error, failed a reset or been lost on `recurring_faults` separate occasions, or it has had `recurring_resets` resets that are not blamed on an application. `rocm-exporter history` prints the record for the vendor. {{ with printf "amdgpu_health_finding{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,reason=''recurring'',action!=''replace''}" $labels.instance $labels.cluster (or $labels.gpu ".*") (or $labels.partition ".*") | query }}Another of its findings calls for more: `{{ (first .).Labels.action }}`. See the actions in the runbook.{{ else }}Drain the node, and have the board replaced.{{ end }}{{ with printf "group by (serial) ((amdgpu_info{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,serial!=''''} or on (gpu) last_over_time(amdgpu_info{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,serial!=''''}[1h])) and on (gpu) (amdgpu_health_finding{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,reason=''recurring''}
        or on (gpu) gpu:amdgpu_finding_before_outage:info{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,reason=''recurring''}))" $labels.instance $labels.cluster (or $labels.gpu ".*") (or $labels.partition ".*") | query }} Serial:{{ range $i, $_ := sortByLabel "serial" . }}{{ if $i }},{{ end }} {{ .Labels.serial }}{{ end }}.{{ end }}{{ with printf "topk(10, group by (namespace, pod, container, container_id) (last_over_time(holder:amdgpu_held:info{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,partition=~%[4]q}[15m]) and on (gpu) (amdgpu_health_finding{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,reason=''recurring''} or on (gpu) gpu:amdgpu_finding_before_outage:info{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,reason=''recurring''})))" $labels.instance $labels.cluster (or $labels.gpu ".*") (or $labels.partition ".*") | query }} Lately on it:{{ range $i, $_ := sortByLabel "container_id" . }}{{ if $i }},{{ end }} {{ if .Labels.pod
        }}{{ .Labels.namespace }}/{{ .Labels.pod }}{{ else }}{{ or .Labels.container .Labels.container_id }}{{ end }}{{ end }}.{{ end }}'
      runbook_url: docs/runbook.md#recurring
  - alert: AMDGPULost
    expr: count without (gpu) (max without (action) ((amdgpu_health_finding{hw_id="", job="rocm-exporter", reason=~"lost"} or gpu:amdgpu_finding_before_outage:info{job="rocm-exporter", reason=~"lost"})) unless on (job, cluster, instance, gpu) (amdgpu_health_finding{hw_id="", job="rocm-exporter", reason=~"ecc_uncorrectable|bad_page_limit|recurring"} or gpu:amdgpu_finding_before_outage:info{job="rocm-exporter", reason=~"ecc_uncorrectable|bad_page_limit|recurring"})) > 1 or ignoring (gpu) (max without (action) ((amdgpu_health_finding{hw_id="", job="rocm-exporter", reason=~"lost"} or gpu:amdgpu_finding_before_outage:info{job="rocm-exporter", reason=~"lost"})) unless on (job, cluster, instance, gpu) (amdgpu_health_finding{hw_id="", job="rocm-exporter", reason=~"ecc_uncorrectable|bad_page_limit|recurring"} or gpu:amdgpu_finding_before_outage:info{job="rocm-exporter", reason=~"ecc_uncorrectable|bad_page_limit|recurring"}))
    for: 1m
    keep_firing_for: 5m
    labels:
      severity: critical
      action: reboot
    annotations:
      summary: '{{ $labels.instance }}, {{ if $labels.gpu }}GPU {{ $labels.gpu }}{{ else }}GPUs{{ range printf "(amdgpu_health_finding{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,reason=''lost''} or on (gpu) gpu:amdgpu_finding_before_outage:info{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,reason=''lost''})" $labels.instance $labels.cluster (or $labels.gpu ".*") (or $labels.partition ".*") | query | sortByLabel "gpu" }} {{ .Labels.gpu }}{{ end }}{{ end }}: gone from the PCI bus'
      description: 'The GPU has left the PCI bus, or did not come back after a reboot. If a power cycle does not bring it back, reseat it. {{ with printf "amdgpu_health_finding{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,reason=''lost'',action!=''reboot''}" $labels.instance $labels.cluster (or $labels.gpu ".*") (or $labels.partition ".*") | query }}Another of its findings calls for more: `{{ (first .).Labels.action }}`. See the actions in the runbook.{{ else }}Drain the node, save `dmesg` and the ECC counts, which a reboot erases, and reboot.{{ end }}{{ with printf "group by (serial) ((amdgpu_info{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,serial!=''''} or on (gpu) last_over_time(amdgpu_info{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,serial!=''''}[1h])) and on (gpu) (amdgpu_health_finding{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,reason=''lost''} or on (gpu) gpu:amdgpu_finding_before_outage:info{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,reason=''lost''}))"
        $labels.instance $labels.cluster (or $labels.gpu ".*") (or $labels.partition ".*") | query }} Serial:{{ range $i, $_ := sortByLabel "serial" . }}{{ if $i }},{{ end }} {{ .Labels.serial }}{{ end }}.{{ end }}{{ with printf "topk(10, group by (namespace, pod, container, container_id) (last_over_time(holder:amdgpu_held:info{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,partition=~%[4]q}[15m]) and on (gpu) (amdgpu_health_finding{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,reason=''lost''} or on (gpu) gpu:amdgpu_finding_before_outage:info{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,reason=''lost''})))" $labels.instance $labels.cluster (or $labels.gpu ".*") (or $labels.partition ".*") | query }} Lately on it:{{ range $i, $_ := sortByLabel "container_id" . }}{{ if $i }},{{ end }} {{ if .Labels.pod }}{{ .Labels.namespace }}/{{ .Labels.pod }}{{ else }}{{ or .Labels.container .Labels.container_id }}{{ end }}{{ end }}.{{ end }}'
      runbook_url: docs/runbook.md#lost
  - alert: AMDGPUUnbound
    expr: count without (gpu) (max without (action) (amdgpu_health_finding{hw_id="", job="rocm-exporter", reason=~"unbound"}) unless on (job, cluster, instance, gpu) amdgpu_health_finding{hw_id="", job="rocm-exporter", reason=~"bad_page_limit"}) > 1 or ignoring (gpu) (max without (action) (amdgpu_health_finding{hw_id="", job="rocm-exporter", reason=~"unbound"}) unless on (job, cluster, instance, gpu) amdgpu_health_finding{hw_id="", job="rocm-exporter", reason=~"bad_page_limit"})
    for: 5m
    keep_firing_for: 5m
    labels:
      severity: critical
      action: reboot
    annotations:
      summary: '{{ $labels.instance }}, {{ if $labels.gpu }}GPU {{ $labels.gpu }}{{ else }}GPUs{{ range printf "amdgpu_health_finding{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,reason=''unbound''}" $labels.instance $labels.cluster (or $labels.gpu ".*") (or $labels.partition ".*") | query | sortByLabel "gpu" }} {{ .Labels.gpu }}{{ end }}{{ end }}: no driver'
      description: 'An AMD GPU is on the PCI bus, but has no driver. `dmesg` says why amdgpu gave up on it. This is not reported in the first ten minutes after a boot, or in the two minutes that a working GPU is allowed for a driver reload. A GPU that vfio-pci holds is ignored. {{ with printf "amdgpu_health_finding{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,reason=''unbound'',action!=''reboot''}" $labels.instance $labels.cluster (or $labels.gpu ".*") (or $labels.partition ".*") | query }}Another of its findings calls for more: `{{ (first .).Labels.action }}`. See the actions in the runbook.{{ else }}Drain the node, save `dmesg` and the ECC counts, which a reboot erases, and reboot.{{ end }}{{ with printf "group by (serial) (amdgpu_info{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,serial!=''''} and on (gpu) amdgpu_health_finding{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,reason=''unbound''})" $labels.instance $labels.cluster (or $labels.gpu
        ".*") (or $labels.partition ".*") | query }} Serial:{{ range $i, $_ := sortByLabel "serial" . }}{{ if $i }},{{ end }} {{ .Labels.serial }}{{ end }}.{{ end }}{{ with printf "topk(10, group by (namespace, pod, container, container_id) (last_over_time(holder:amdgpu_held:info{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,partition=~%[4]q}[15m]) and on (gpu) amdgpu_health_finding{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,reason=''unbound''}))" $labels.instance $labels.cluster (or $labels.gpu ".*") (or $labels.partition ".*") | query }} Lately on it:{{ range $i, $_ := sortByLabel "container_id" . }}{{ if $i }},{{ end }} {{ if .Labels.pod }}{{ .Labels.namespace }}/{{ .Labels.pod }}{{ else }}{{ or .Labels.container .Labels.container_id }}{{ end }}{{ end }}.{{ end }}'
      runbook_url: docs/runbook.md#unbound
  - alert: AMDGPUUnresponsive
    expr: count without (gpu) (max without (action) (amdgpu_health_finding{hw_id="", job="rocm-exporter", reason=~"unresponsive"}) unless on (job, cluster, instance) amdgpu_health_finding{hw_id="", job="rocm-exporter", reason=~"lost|ecc_uncorrectable|bad_page_limit|reset_failed"}) > 1 or ignoring (gpu) (max without (action) (amdgpu_health_finding{hw_id="", job="rocm-exporter", reason=~"unresponsive"}) unless on (job, cluster, instance) amdgpu_health_finding{hw_id="", job="rocm-exporter", reason=~"lost|ecc_uncorrectable|bad_page_limit|reset_failed"})
    for: 3m
    keep_firing_for: 5m
    labels:
      severity: critical
      action: reset
    annotations:
      summary: '{{ $labels.instance }}, {{ if $labels.gpu }}GPU {{ $labels.gpu }}{{ else }}GPUs{{ range printf "amdgpu_health_finding{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,reason=''unresponsive''}" $labels.instance $labels.cluster (or $labels.gpu ".*") (or $labels.partition ".*") | query | sortByLabel "gpu" }} {{ .Labels.gpu }}{{ end }}{{ end }}: reads hang'
      description: 'The GPU does not answer. A read of its sensors or ECC counts has taken longer than `deadline`, or keeps killing the process that reads, as a crash in the driver does. {{ with printf "amdgpu_health_finding{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,reason=''unresponsive'',action!=''reset''}" $labels.instance $labels.cluster (or $labels.gpu ".*") (or $labels.partition ".*") | query }}Another of its findings calls for more: `{{ (first .).Labels.action }}`. See the actions in the runbook.{{ else }}Drain the GPU, or its whole XGMI hive, and run `amd-smi reset --gpureset --gpu {{ or $labels.gpu "ADDRESS" }}`.{{ end }}{{ with printf "group by (serial) (amdgpu_info{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,serial!=''''} and on (gpu) amdgpu_health_finding{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,reason=''unresponsive''})" $labels.instance $labels.cluster (or $labels.gpu ".*") (or $labels.partition ".*") | query }} Serial:{{
        range $i, $_ := sortByLabel "serial" . }}{{ if $i }},{{ end }} {{ .Labels.serial }}{{ end }}.{{ end }}{{ with printf "topk(10, group by (namespace, pod, container, container_id) (last_over_time(holder:amdgpu_held:info{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,partition=~%[4]q}[15m]) and on (gpu) amdgpu_health_finding{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,reason=''unresponsive''}))" $labels.instance $labels.cluster (or $labels.gpu ".*") (or $labels.partition ".*") | query }} Lately on it:{{ range $i, $_ := sortByLabel "container_id" . }}{{ if $i }},{{ end }} {{ if .Labels.pod }}{{ .Labels.namespace }}/{{ .Labels.pod }}{{ else }}{{ or .Labels.container .Labels.container_id }}{{ end }}{{ end }}.{{ end }}'
      runbook_url: docs/runbook.md#unresponsive
  - alert: AMDGPUResetFailed
    expr: count without (gpu) (max without (action) ((amdgpu_health_finding{hw_id="", job="rocm-exporter", reason=~"reset_failed"} or gpu:amdgpu_finding_before_outage:info{job="rocm-exporter", reason=~"reset_failed"})) unless on (job, cluster, instance, gpu) (amdgpu_health_finding{hw_id="", job="rocm-exporter", reason=~"recurring"} or gpu:amdgpu_finding_before_outage:info{job="rocm-exporter", reason=~"recurring"}) unless on (job, cluster, instance) (amdgpu_health_finding{hw_id="", job="rocm-exporter", reason=~"lost|ecc_uncorrectable|bad_page_limit"} or gpu:amdgpu_finding_before_outage:info{job="rocm-exporter", reason=~"lost|ecc_uncorrectable|bad_page_limit"})) > 1 or ignoring (gpu) (max without (action) ((amdgpu_health_finding{hw_id="", job="rocm-exporter", reason=~"reset_failed"} or gpu:amdgpu_finding_before_outage:info{job="rocm-exporter", reason=~"reset_failed"})) unless on (job, cluster, instance, gpu) (amdgpu_health_finding{hw_id="", job="rocm-exporter", reason=~"recurring"} or gpu:amdgpu_finding_before_outage:info{job="rocm-exporter",
      reason=~"recurring"}) unless on (job, cluster, instance) (amdgpu_health_finding{hw_id="", job="rocm-exporter", reason=~"lost|ecc_uncorrectable|bad_page_limit"} or gpu:amdgpu_finding_before_outage:info{job="rocm-exporter", reason=~"lost|ecc_uncorrectable|bad_page_limit"}))
    for: 2m
    keep_firing_for: 5m
    labels:
      severity: critical
      action: reboot
    annotations:
      summary: '{{ $labels.instance }}, {{ if $labels.gpu }}GPU {{ $labels.gpu }}{{ else }}GPUs{{ range printf "(amdgpu_health_finding{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,reason=''reset_failed''} or on (gpu) gpu:amdgpu_finding_before_outage:info{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,reason=''reset_failed''})" $labels.instance $labels.cluster (or $labels.gpu ".*") (or $labels.partition ".*") | query | sortByLabel "gpu" }} {{ .Labels.gpu }}{{ end }}{{ end }}: reset failed'
      description: 'The driver failed to reset, wake or start the GPU, or a reset has not ended after five minutes. {{ with printf "amdgpu_health_finding{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,reason=''reset_failed'',action!=''reboot''}" $labels.instance $labels.cluster (or $labels.gpu ".*") (or $labels.partition ".*") | query }}Another of its findings calls for more: `{{ (first .).Labels.action }}`. See the actions in the runbook.{{ else }}Drain the node, save `dmesg` and the ECC counts, which a reboot erases, and reboot.{{ end }}{{ with printf "group by (serial) ((amdgpu_info{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,serial!=''''} or on (gpu) last_over_time(amdgpu_info{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,serial!=''''}[1h])) and on (gpu) (amdgpu_health_finding{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,reason=''reset_failed''} or on (gpu) gpu:amdgpu_finding_before_outage:info{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,reason=''reset_failed''}))"
        $labels.instance $labels.cluster (or $labels.gpu ".*") (or $labels.partition ".*") | query }} Serial:{{ range $i, $_ := sortByLabel "serial" . }}{{ if $i }},{{ end }} {{ .Labels.serial }}{{ end }}.{{ end }}{{ with printf "topk(10, group by (namespace, pod, container, container_id) (last_over_time(holder:amdgpu_held:info{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,partition=~%[4]q}[15m]) and on (gpu) (amdgpu_health_finding{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,reason=''reset_failed''} or on (gpu) gpu:amdgpu_finding_before_outage:info{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,reason=''reset_failed''})))" $labels.instance $labels.cluster (or $labels.gpu ".*") (or $labels.partition ".*") | query }} Lately on it:{{ range $i, $_ := sortByLabel "container_id" . }}{{ if $i }},{{ end }} {{ if .Labels.pod }}{{ .Labels.namespace }}/{{ .Labels.pod }}{{ else }}{{ or .Labels.container .Labels.container_id }}{{ end }}{{ end }}.{{ end
        }}'
      runbook_url: docs/runbook.md#reset_failed
  - alert: AMDGPUEccUncorrectable
    expr: count without (gpu) (max without (action) ((amdgpu_health_finding{hw_id="", job="rocm-exporter", reason=~"ecc_uncorrectable"} or gpu:amdgpu_finding_before_outage:info{job="rocm-exporter", reason=~"ecc_uncorrectable"})) unless on (job, cluster, instance, gpu) (amdgpu_health_finding{hw_id="", job="rocm-exporter", reason=~"bad_page_limit|recurring"} or gpu:amdgpu_finding_before_outage:info{job="rocm-exporter", reason=~"bad_page_limit|recurring"})) > 1 or ignoring (gpu) (max without (action) ((amdgpu_health_finding{hw_id="", job="rocm-exporter", reason=~"ecc_uncorrectable"} or gpu:amdgpu_finding_before_outage:info{job="rocm-exporter", reason=~"ecc_uncorrectable"})) unless on (job, cluster, instance, gpu) (amdgpu_health_finding{hw_id="", job="rocm-exporter", reason=~"bad_page_limit|recurring"} or gpu:amdgpu_finding_before_outage:info{job="rocm-exporter", reason=~"bad_page_limit|recurring"}))
    for: 1m
    keep_firing_for: 5m
    labels:
      severity: critical
      action: reboot
    annotations:
      summary: '{{ $labels.instance }}, {{ if $labels.gpu }}GPU {{ $labels.gpu }}{{ else }}GPUs{{ range printf "(amdgpu_health_finding{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,reason=''ecc_uncorrectable''} or on (gpu) gpu:amdgpu_finding_before_outage:info{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,reason=''ecc_uncorrectable''})" $labels.instance $labels.cluster (or $labels.gpu ".*") (or $labels.partition ".*") | query | sortByLabel "gpu" }} {{ .Labels.gpu }}{{ end }}{{ end }}: uncorrectable ECC errors'
      description: 'The GPU has had more uncorrectable ECC errors than `uncorrectable_errors` allows. That includes corrupt data that it has already used (consumed poison), so results computed on it may be wrong. Most drivers tell of that only in the kernel log. Replace the board if this happens again. {{ with printf "amdgpu_health_finding{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,reason=''ecc_uncorrectable'',action!=''reboot''}" $labels.instance $labels.cluster (or $labels.gpu ".*") (or $labels.partition ".*") | query }}Another of its findings calls for more: `{{ (first .).Labels.action }}`. See the actions in the runbook.{{ else }}Drain the node, save `dmesg` and the ECC counts, which a reboot erases, and reboot.{{ end }}{{ with printf "group by (serial) ((amdgpu_info{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,serial!=''''} or on (gpu) last_over_time(amdgpu_info{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,serial!=''''}[1h])) and
        on (gpu) (amdgpu_health_finding{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,reason=''ecc_uncorrectable''} or on (gpu) gpu:amdgpu_finding_before_outage:info{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,reason=''ecc_uncorrectable''}))" $labels.instance $labels.cluster (or $labels.gpu ".*") (or $labels.partition ".*") | query }} Serial:{{ range $i, $_ := sortByLabel "serial" . }}{{ if $i }},{{ end }} {{ .Labels.serial }}{{ end }}.{{ end }}{{ with printf "topk(10, group by (namespace, pod, container, container_id) (last_over_time(holder:amdgpu_held:info{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,partition=~%[4]q}[15m]) and on (gpu) (amdgpu_health_finding{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,reason=''ecc_uncorrectable''} or on (gpu) gpu:amdgpu_finding_before_outage:info{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,reason=''ecc_uncorrectable''})))" $labels.instance $labels.cluster (or $labels.gpu
        ".*") (or $labels.partition ".*") | query }} Lately on it:{{ range $i, $_ := sortByLabel "container_id" . }}{{ if $i }},{{ end }} {{ if .Labels.pod }}{{ .Labels.namespace }}/{{ .Labels.pod }}{{ else }}{{ or .Labels.container .Labels.container_id }}{{ end }}{{ end }}.{{ end }}'
      runbook_url: docs/runbook.md#ecc_uncorrectable
  - alert: AMDGPUBadPageLimit
    expr: count without (gpu) (max without (action) ((amdgpu_health_finding{hw_id="", job="rocm-exporter", reason=~"bad_page_limit"} or gpu:amdgpu_finding_before_outage:info{job="rocm-exporter", reason=~"bad_page_limit"}))) > 1 or ignoring (gpu) (max without (action) ((amdgpu_health_finding{hw_id="", job="rocm-exporter", reason=~"bad_page_limit"} or gpu:amdgpu_finding_before_outage:info{job="rocm-exporter", reason=~"bad_page_limit"})))
    for: 1m
    keep_firing_for: 5m
    labels:
      severity: critical
      action: replace
    annotations:
      summary: '{{ $labels.instance }}, {{ if $labels.gpu }}GPU {{ $labels.gpu }}{{ else }}GPUs{{ range printf "(amdgpu_health_finding{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,reason=''bad_page_limit''} or on (gpu) gpu:amdgpu_finding_before_outage:info{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,reason=''bad_page_limit''})" $labels.instance $labels.cluster (or $labels.gpu ".*") (or $labels.partition ".*") | query | sortByLabel "gpu" }} {{ .Labels.gpu }}{{ end }}{{ end }}: limit of bad pages reached'
      description: 'The driver says that the GPU has reached its limit of bad memory pages. {{ with printf "amdgpu_health_finding{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,reason=''bad_page_limit'',action!=''replace''}" $labels.instance $labels.cluster (or $labels.gpu ".*") (or $labels.partition ".*") | query }}Another of its findings calls for more: `{{ (first .).Labels.action }}`. See the actions in the runbook.{{ else }}Drain the node, and have the board replaced.{{ end }}{{ with printf "group by (serial) ((amdgpu_info{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,serial!=''''} or on (gpu) last_over_time(amdgpu_info{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,serial!=''''}[1h])) and on (gpu) (amdgpu_health_finding{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,reason=''bad_page_limit''} or on (gpu) gpu:amdgpu_finding_before_outage:info{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,reason=''bad_page_limit''}))"
        $labels.instance $labels.cluster (or $labels.gpu ".*") (or $labels.partition ".*") | query }} Serial:{{ range $i, $_ := sortByLabel "serial" . }}{{ if $i }},{{ end }} {{ .Labels.serial }}{{ end }}.{{ end }}{{ with printf "topk(10, group by (namespace, pod, container, container_id) (last_over_time(holder:amdgpu_held:info{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,partition=~%[4]q}[15m]) and on (gpu) (amdgpu_health_finding{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,reason=''bad_page_limit''} or on (gpu) gpu:amdgpu_finding_before_outage:info{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,reason=''bad_page_limit''})))" $labels.instance $labels.cluster (or $labels.gpu ".*") (or $labels.partition ".*") | query }} Lately on it:{{ range $i, $_ := sortByLabel "container_id" . }}{{ if $i }},{{ end }} {{ if .Labels.pod }}{{ .Labels.namespace }}/{{ .Labels.pod }}{{ else }}{{ or .Labels.container .Labels.container_id }}{{ end }}{{ end }}.{{
        end }}'
      runbook_url: docs/runbook.md#bad_page_limit
  - alert: AMDGPUTemperatureCritical
    expr: count without (gpu) (max without (action) ((amdgpu_health_finding{hw_id="", job="rocm-exporter", reason=~"temperature_critical"} or gpu:amdgpu_finding_before_outage:info{job="rocm-exporter", reason=~"temperature_critical"}))) > 1 or ignoring (gpu) (max without (action) ((amdgpu_health_finding{hw_id="", job="rocm-exporter", reason=~"temperature_critical"} or gpu:amdgpu_finding_before_outage:info{job="rocm-exporter", reason=~"temperature_critical"})))
    for: 30s
    keep_firing_for: 5m
    labels:
      severity: critical
      action: check_cooling
    annotations:
      summary: '{{ $labels.instance }}, {{ if $labels.gpu }}GPU {{ $labels.gpu }}{{ else }}GPUs{{ range printf "(amdgpu_health_finding{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,reason=''temperature_critical''} or on (gpu) gpu:amdgpu_finding_before_outage:info{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,reason=''temperature_critical''})" $labels.instance $labels.cluster (or $labels.gpu ".*") (or $labels.partition ".*") | query | sortByLabel "gpu" }} {{ .Labels.gpu }}{{ end }}{{ end }}: about to power off from heat'
      description: 'A sensor is within 2 C of the limit at which the driver powers the node off. {{ with printf "amdgpu_health_finding{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,reason=''temperature_critical'',action!=''check_cooling''}" $labels.instance $labels.cluster (or $labels.gpu ".*") (or $labels.partition ".*") | query }}Another of its findings calls for more: `{{ (first .).Labels.action }}`. See the actions in the runbook.{{ else }}Check fans, airflow, coolant and inlet temperature.{{ end }}{{ with printf "group by (serial) ((amdgpu_info{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,serial!=''''} or on (gpu) last_over_time(amdgpu_info{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,serial!=''''}[1h])) and on (gpu) (amdgpu_health_finding{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,reason=''temperature_critical''} or on (gpu) gpu:amdgpu_finding_before_outage:info{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,reason=''temperature_critical''}))"
        $labels.instance $labels.cluster (or $labels.gpu ".*") (or $labels.partition ".*") | query }} Serial:{{ range $i, $_ := sortByLabel "serial" . }}{{ if $i }},{{ end }} {{ .Labels.serial }}{{ end }}.{{ end }}{{ with printf "topk(10, group by (namespace, pod, container, container_id) (last_over_time(holder:amdgpu_held:info{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,partition=~%[4]q}[15m]) and on (gpu) (amdgpu_health_finding{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,reason=''temperature_critical''} or on (gpu) gpu:amdgpu_finding_before_outage:info{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,reason=''temperature_critical''})))" $labels.instance $labels.cluster (or $labels.gpu ".*") (or $labels.partition ".*") | query }} Lately on it:{{ range $i, $_ := sortByLabel "container_id" . }}{{ if $i }},{{ end }} {{ if .Labels.pod }}{{ .Labels.namespace }}/{{ .Labels.pod }}{{ else }}{{ or .Labels.container .Labels.container_id }}{{ end }}{{
        end }}.{{ end }}'
      runbook_url: docs/runbook.md#temperature_critical
  - alert: AMDGPUFirmwareFrozen
    expr: count without (gpu) (max without (action) (amdgpu_health_finding{hw_id="", job="rocm-exporter", reason=~"firmware_frozen"}) unless on (job, cluster, instance) amdgpu_health_finding{hw_id="", job="rocm-exporter", reason=~"lost|ecc_uncorrectable|bad_page_limit|reset_failed|unresponsive"}) > 1 or ignoring (gpu) (max without (action) (amdgpu_health_finding{hw_id="", job="rocm-exporter", reason=~"firmware_frozen"}) unless on (job, cluster, instance) amdgpu_health_finding{hw_id="", job="rocm-exporter", reason=~"lost|ecc_uncorrectable|bad_page_limit|reset_failed|unresponsive"})
    for: 3m
    keep_firing_for: 5m
    labels:
      severity: critical
      action: reset
    annotations:
      summary: '{{ $labels.instance }}, {{ if $labels.gpu }}GPU {{ $labels.gpu }}{{ else }}GPUs{{ range printf "amdgpu_health_finding{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,reason=''firmware_frozen''}" $labels.instance $labels.cluster (or $labels.gpu ".*") (or $labels.partition ".*") | query | sortByLabel "gpu" }} {{ .Labels.gpu }}{{ end }}{{ end }}: firmware frozen'
      description: 'The GPU''s firmware has stopped updating its table of metrics, so the exporter withholds those figures. {{ with printf "amdgpu_health_finding{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,reason=''firmware_frozen'',action!=''reset''}" $labels.instance $labels.cluster (or $labels.gpu ".*") (or $labels.partition ".*") | query }}Another of its findings calls for more: `{{ (first .).Labels.action }}`. See the actions in the runbook.{{ else }}Drain the GPU, or its whole XGMI hive, and run `amd-smi reset --gpureset --gpu {{ or $labels.gpu "ADDRESS" }}`.{{ end }}{{ with printf "group by (serial) (amdgpu_info{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,serial!=''''} and on (gpu) amdgpu_health_finding{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,reason=''firmware_frozen''})" $labels.instance $labels.cluster (or $labels.gpu ".*") (or $labels.partition ".*") | query }} Serial:{{ range $i, $_ := sortByLabel "serial" . }}{{ if $i
        }},{{ end }} {{ .Labels.serial }}{{ end }}.{{ end }}{{ with printf "topk(10, group by (namespace, pod, container, container_id) (last_over_time(holder:amdgpu_held:info{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,partition=~%[4]q}[15m]) and on (gpu) amdgpu_health_finding{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,reason=''firmware_frozen''}))" $labels.instance $labels.cluster (or $labels.gpu ".*") (or $labels.partition ".*") | query }} Lately on it:{{ range $i, $_ := sortByLabel "container_id" . }}{{ if $i }},{{ end }} {{ if .Labels.pod }}{{ .Labels.namespace }}/{{ .Labels.pod }}{{ else }}{{ or .Labels.container .Labels.container_id }}{{ end }}{{ end }}.{{ end }}'
      runbook_url: docs/runbook.md#firmware_frozen
  - alert: AMDGPUClockStuck
    expr: count without (gpu) (max without (action) (amdgpu_health_finding{hw_id="", job="rocm-exporter", reason=~"clock_stuck"}) unless on (job, cluster, instance, gpu) amdgpu_health_finding{hw_id="", job="rocm-exporter", reason=~"lost|ecc_uncorrectable|bad_page_limit|reset_failed|unresponsive|firmware_frozen"}) > 1 or ignoring (gpu) (max without (action) (amdgpu_health_finding{hw_id="", job="rocm-exporter", reason=~"clock_stuck"}) unless on (job, cluster, instance, gpu) amdgpu_health_finding{hw_id="", job="rocm-exporter", reason=~"lost|ecc_uncorrectable|bad_page_limit|reset_failed|unresponsive|firmware_frozen"})
    for: 2m
    keep_firing_for: 5m
    labels:
      severity: critical
      action: reboot
    annotations:
      summary: '{{ $labels.instance }}, {{ if $labels.gpu }}GPU {{ $labels.gpu }}{{ else }}GPUs{{ range printf "amdgpu_health_finding{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,reason=''clock_stuck''}" $labels.instance $labels.cluster (or $labels.gpu ".*") (or $labels.partition ".*") | query | sortByLabel "gpu" }} {{ .Labels.gpu }}{{ end }}{{ end }}: clock stuck far too low'
      description: 'An Instinct, or one of its XCCs, has been busy for `sustain_seconds` at less than half of the lowest clock that can be set, so its work barely moves. Neither heat nor the power cap explains it. If it comes back after a power cycle, have the board''s firmware reinstalled, or the board replaced. {{ with printf "amdgpu_health_finding{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,reason=''clock_stuck'',action!=''reboot''}" $labels.instance $labels.cluster (or $labels.gpu ".*") (or $labels.partition ".*") | query }}Another of its findings calls for more: `{{ (first .).Labels.action }}`. See the actions in the runbook.{{ else }}Drain the node, save `dmesg` and the ECC counts, which a reboot erases, and reboot.{{ end }}{{ with printf "group by (serial) (amdgpu_info{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,serial!=''''} and on (gpu) amdgpu_health_finding{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,reason=''clock_stuck''})"
        $labels.instance $labels.cluster (or $labels.gpu ".*") (or $labels.partition ".*") | query }} Serial:{{ range $i, $_ := sortByLabel "serial" . }}{{ if $i }},{{ end }} {{ .Labels.serial }}{{ end }}.{{ end }}{{ with printf "topk(10, group by (namespace, pod, container, container_id) (last_over_time(holder:amdgpu_held:info{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,partition=~%[4]q}[15m]) and on (gpu) amdgpu_health_finding{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,reason=''clock_stuck''}))" $labels.instance $labels.cluster (or $labels.gpu ".*") (or $labels.partition ".*") | query }} Lately on it:{{ range $i, $_ := sortByLabel "container_id" . }}{{ if $i }},{{ end }} {{ if .Labels.pod }}{{ .Labels.namespace }}/{{ .Labels.pod }}{{ else }}{{ or .Labels.container .Labels.container_id }}{{ end }}{{ end }}.{{ end }}'
      runbook_url: docs/runbook.md#clock_stuck
  - alert: AMDGPUFirmwareUnresponsive
    expr: count without (gpu) (max without (action) (amdgpu_health_finding{hw_id="", job="rocm-exporter", reason=~"firmware_unresponsive"}) unless on (job, cluster, instance) amdgpu_health_finding{hw_id="", job="rocm-exporter", reason=~"lost|ecc_uncorrectable|bad_page_limit|reset_failed|unresponsive|firmware_frozen"}) > 1 or ignoring (gpu) (max without (action) (amdgpu_health_finding{hw_id="", job="rocm-exporter", reason=~"firmware_unresponsive"}) unless on (job, cluster, instance) amdgpu_health_finding{hw_id="", job="rocm-exporter", reason=~"lost|ecc_uncorrectable|bad_page_limit|reset_failed|unresponsive|firmware_frozen"})
    for: 5m
    keep_firing_for: 5m
    labels:
      severity: '{{ if eq $labels.state "unhealthy" }}critical{{ else }}warning{{ end }}'
      action: reset
    annotations:
      summary: '{{ $labels.instance }}, {{ if $labels.gpu }}GPU {{ $labels.gpu }}{{ else }}GPUs{{ range printf "amdgpu_health_finding{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,reason=''firmware_unresponsive''}" $labels.instance $labels.cluster (or $labels.gpu ".*") (or $labels.partition ".*") | query | sortByLabel "gpu" }} {{ .Labels.gpu }}{{ end }}{{ end }}: firmware does not answer'
      description: 'The GPU''s power management firmware does not answer: either every sensor fails, or the kernel log says so. {{ with printf "amdgpu_health_finding{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,reason=''firmware_unresponsive'',action!=''reset''}" $labels.instance $labels.cluster (or $labels.gpu ".*") (or $labels.partition ".*") | query }}Another of its findings calls for more: `{{ (first .).Labels.action }}`. See the actions in the runbook.{{ else }}Drain the GPU, or its whole XGMI hive, and run `amd-smi reset --gpureset --gpu {{ or $labels.gpu "ADDRESS" }}`.{{ end }}{{ with printf "group by (serial) (amdgpu_info{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,serial!=''''} and on (gpu) amdgpu_health_finding{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,reason=''firmware_unresponsive''})" $labels.instance $labels.cluster (or $labels.gpu ".*") (or $labels.partition ".*") | query }} Serial:{{ range $i, $_ := sortByLabel "serial"
        . }}{{ if $i }},{{ end }} {{ .Labels.serial }}{{ end }}.{{ end }}{{ with printf "topk(10, group by (namespace, pod, container, container_id) (last_over_time(holder:amdgpu_held:info{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,partition=~%[4]q}[15m]) and on (gpu) amdgpu_health_finding{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,reason=''firmware_unresponsive''}))" $labels.instance $labels.cluster (or $labels.gpu ".*") (or $labels.partition ".*") | query }} Lately on it:{{ range $i, $_ := sortByLabel "container_id" . }}{{ if $i }},{{ end }} {{ if .Labels.pod }}{{ .Labels.namespace }}/{{ .Labels.pod }}{{ else }}{{ or .Labels.container .Labels.container_id }}{{ end }}{{ end }}.{{ end }}'
      runbook_url: docs/runbook.md#firmware_unresponsive
  - alert: AMDGPUEccDeferred
    expr: count without (gpu) (max without (action) (amdgpu_health_finding{hw_id="", job="rocm-exporter", reason=~"ecc_deferred"}) unless on (job, cluster, instance, gpu) amdgpu_health_finding{hw_id="", job="rocm-exporter", reason=~"ecc_uncorrectable|bad_page_limit"}) > 1 or ignoring (gpu) (max without (action) (amdgpu_health_finding{hw_id="", job="rocm-exporter", reason=~"ecc_deferred"}) unless on (job, cluster, instance, gpu) amdgpu_health_finding{hw_id="", job="rocm-exporter", reason=~"ecc_uncorrectable|bad_page_limit"})
    for: 2m
    keep_firing_for: 5m
    labels:
      severity: '{{ if eq $labels.state "unhealthy" }}critical{{ else }}warning{{ end }}'
      action: reboot
    annotations:
      summary: '{{ $labels.instance }}, {{ if $labels.gpu }}GPU {{ $labels.gpu }}{{ else }}GPUs{{ range printf "amdgpu_health_finding{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,reason=''ecc_deferred''}" $labels.instance $labels.cluster (or $labels.gpu ".*") (or $labels.partition ".*") | query | sortByLabel "gpu" }} {{ .Labels.gpu }}{{ end }}{{ end }}: deferred ECC errors'
      description: 'The driver counts more deferred ECC errors than `deferred_errors` allows. That means that corrupt data was found in memory before anything used it. A reset does not clear the count. {{ with printf "amdgpu_health_finding{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,reason=''ecc_deferred'',action!=''reboot''}" $labels.instance $labels.cluster (or $labels.gpu ".*") (or $labels.partition ".*") | query }}Another of its findings calls for more: `{{ (first .).Labels.action }}`. See the actions in the runbook.{{ else }}Drain the node, save `dmesg` and the ECC counts, which a reboot erases, and reboot.{{ end }}{{ with printf "group by (serial) (amdgpu_info{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,serial!=''''} and on (gpu) amdgpu_health_finding{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,reason=''ecc_deferred''})" $labels.instance $labels.cluster (or $labels.gpu ".*") (or $labels.partition ".*") | query }} Serial:{{ range
        $i, $_ := sortByLabel "serial" . }}{{ if $i }},{{ end }} {{ .Labels.serial }}{{ end }}.{{ end }}{{ with printf "topk(10, group by (namespace, pod, container, container_id) (last_over_time(holder:amdgpu_held:info{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,partition=~%[4]q}[15m]) and on (gpu) amdgpu_health_finding{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,reason=''ecc_deferred''}))" $labels.instance $labels.cluster (or $labels.gpu ".*") (or $labels.partition ".*") | query }} Lately on it:{{ range $i, $_ := sortByLabel "container_id" . }}{{ if $i }},{{ end }} {{ if .Labels.pod }}{{ .Labels.namespace }}/{{ .Labels.pod }}{{ else }}{{ or .Labels.container .Labels.container_id }}{{ end }}{{ end }}.{{ end }}'
      runbook_url: docs/runbook.md#ecc_deferred
  - alert: AMDGPUHardwareError
    expr: count without (gpu) (max without (action) (amdgpu_health_finding{hw_id="", job="rocm-exporter", reason=~"hardware_error"}) unless on (job, cluster, instance) amdgpu_health_finding{hw_id="", job="rocm-exporter", reason=~"lost|ecc_uncorrectable|bad_page_limit|reset_failed|unresponsive|firmware_frozen"}) > 1 or ignoring (gpu) (max without (action) (amdgpu_health_finding{hw_id="", job="rocm-exporter", reason=~"hardware_error"}) unless on (job, cluster, instance) amdgpu_health_finding{hw_id="", job="rocm-exporter", reason=~"lost|ecc_uncorrectable|bad_page_limit|reset_failed|unresponsive|firmware_frozen"})
    for: 3m
    keep_firing_for: 5m
    labels:
      severity: '{{ if eq $labels.state "unhealthy" }}critical{{ else }}warning{{ end }}'
      action: watch
    annotations:
      summary: '{{ $labels.instance }}, {{ if $labels.gpu }}GPU {{ $labels.gpu }}{{ else }}GPUs{{ range printf "amdgpu_health_finding{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,reason=''hardware_error''}" $labels.instance $labels.cluster (or $labels.gpu ".*") (or $labels.partition ".*") | query | sortByLabel "gpu" }} {{ .Labels.gpu }}{{ end }}{{ end }}: hardware error logged'
      description: 'The kernel logged an uncorrectable error. The exporter reads the ECC counts at once. Those, and any use of corrupt data, decide whether the GPU is unhealthy. {{ with printf "amdgpu_health_finding{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,reason=''hardware_error'',action!=''watch''}" $labels.instance $labels.cluster (or $labels.gpu ".*") (or $labels.partition ".*") | query }}Another of its findings calls for more: `{{ (first .).Labels.action }}`. See the actions in the runbook.{{ else }}Nothing to do now. Look into it if it comes back.{{ end }}{{ with printf "group by (serial) (amdgpu_info{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,serial!=''''} and on (gpu) amdgpu_health_finding{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,reason=''hardware_error''})" $labels.instance $labels.cluster (or $labels.gpu ".*") (or $labels.partition ".*") | query }} Serial:{{ range $i, $_ := sortByLabel "serial" . }}{{ if $i }},{{ end
        }} {{ .Labels.serial }}{{ end }}.{{ end }}{{ with printf "topk(10, group by (namespace, pod, container, container_id) (last_over_time(holder:amdgpu_held:info{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,partition=~%[4]q}[15m]) and on (gpu) amdgpu_health_finding{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,reason=''hardware_error''}))" $labels.instance $labels.cluster (or $labels.gpu ".*") (or $labels.partition ".*") | query }} Lately on it:{{ range $i, $_ := sortByLabel "container_id" . }}{{ if $i }},{{ end }} {{ if .Labels.pod }}{{ .Labels.namespace }}/{{ .Labels.pod }}{{ else }}{{ or .Labels.container .Labels.container_id }}{{ end }}{{ end }}.{{ end }}'
      runbook_url: docs/runbook.md#hardware_error
  - alert: AMDGPUEccCorrectableRate
    expr: count without (gpu) (max without (action) (amdgpu_health_finding{hw_id="", job="rocm-exporter", reason=~"ecc_correctable_rate"}) unless on (job, cluster, instance, gpu) amdgpu_health_finding{hw_id="", job="rocm-exporter", reason=~"ecc_uncorrectable|bad_page_limit"}) > 1 or ignoring (gpu) (max without (action) (amdgpu_health_finding{hw_id="", job="rocm-exporter", reason=~"ecc_correctable_rate"}) unless on (job, cluster, instance, gpu) amdgpu_health_finding{hw_id="", job="rocm-exporter", reason=~"ecc_uncorrectable|bad_page_limit"})
    for: 15m
    keep_firing_for: 5m
    labels:
      severity: '{{ if eq $labels.state "unhealthy" }}critical{{ else }}warning{{ end }}'
      action: watch
    annotations:
      summary: '{{ $labels.instance }}, {{ if $labels.gpu }}GPU {{ $labels.gpu }}{{ else }}GPUs{{ range printf "amdgpu_health_finding{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,reason=''ecc_correctable_rate''}" $labels.instance $labels.cluster (or $labels.gpu ".*") (or $labels.partition ".*") | query | sortByLabel "gpu" }} {{ .Labels.gpu }}{{ end }}{{ end }}: many correctable ECC errors'
      description: 'Correctable ECC errors are rising faster than `correctable_errors_per_hour`. No data was lost, but the memory may be failing. An old count that does not rise is not a fault. {{ with printf "amdgpu_health_finding{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,reason=''ecc_correctable_rate'',action!=''watch''}" $labels.instance $labels.cluster (or $labels.gpu ".*") (or $labels.partition ".*") | query }}Another of its findings calls for more: `{{ (first .).Labels.action }}`. See the actions in the runbook.{{ else }}Nothing to do now. Look into it if it comes back.{{ end }}{{ with printf "group by (serial) (amdgpu_info{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,serial!=''''} and on (gpu) amdgpu_health_finding{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,reason=''ecc_correctable_rate''})" $labels.instance $labels.cluster (or $labels.gpu ".*") (or $labels.partition ".*") | query }} Serial:{{ range $i, $_ := sortByLabel "serial"
        . }}{{ if $i }},{{ end }} {{ .Labels.serial }}{{ end }}.{{ end }}{{ with printf "topk(10, group by (namespace, pod, container, container_id) (last_over_time(holder:amdgpu_held:info{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,partition=~%[4]q}[15m]) and on (gpu) amdgpu_health_finding{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,reason=''ecc_correctable_rate''}))" $labels.instance $labels.cluster (or $labels.gpu ".*") (or $labels.partition ".*") | query }} Lately on it:{{ range $i, $_ := sortByLabel "container_id" . }}{{ if $i }},{{ end }} {{ if .Labels.pod }}{{ .Labels.namespace }}/{{ .Labels.pod }}{{ else }}{{ or .Labels.container .Labels.container_id }}{{ end }}{{ end }}.{{ end }}'
      runbook_url: docs/runbook.md#ecc_correctable_rate
  - alert: AMDGPUPagesPending
    expr: count without (gpu) (max without (action) (amdgpu_health_finding{hw_id="", job="rocm-exporter", reason=~"pages_pending"}) unless on (job, cluster, instance, gpu) amdgpu_health_finding{hw_id="", job="rocm-exporter", reason=~"ecc_uncorrectable|bad_page_limit|ecc_deferred"}) > 1 or ignoring (gpu) (max without (action) (amdgpu_health_finding{hw_id="", job="rocm-exporter", reason=~"pages_pending"}) unless on (job, cluster, instance, gpu) amdgpu_health_finding{hw_id="", job="rocm-exporter", reason=~"ecc_uncorrectable|bad_page_limit|ecc_deferred"})
    for: 15m
    keep_firing_for: 5m
    labels:
      severity: '{{ if eq $labels.state "unhealthy" }}critical{{ else }}warning{{ end }}'
      action: reset
    annotations:
      summary: '{{ $labels.instance }}, {{ if $labels.gpu }}GPU {{ $labels.gpu }}{{ else }}GPUs{{ range printf "amdgpu_health_finding{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,reason=''pages_pending''}" $labels.instance $labels.cluster (or $labels.gpu ".*") (or $labels.partition ".*") | query | sortByLabel "gpu" }} {{ .Labels.gpu }}{{ end }}{{ end }}: bad pages still in use'
      description: 'Some bad memory pages are still waiting to be taken out of use, or could not be. {{ with printf "amdgpu_health_finding{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,reason=''pages_pending'',action!=''reset''}" $labels.instance $labels.cluster (or $labels.gpu ".*") (or $labels.partition ".*") | query }}Another of its findings calls for more: `{{ (first .).Labels.action }}`. See the actions in the runbook.{{ else }}Drain the GPU, or its whole XGMI hive, and run `amd-smi reset --gpureset --gpu {{ or $labels.gpu "ADDRESS" }}`.{{ end }}{{ with printf "group by (serial) (amdgpu_info{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,serial!=''''} and on (gpu) amdgpu_health_finding{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,reason=''pages_pending''})" $labels.instance $labels.cluster (or $labels.gpu ".*") (or $labels.partition ".*") | query }} Serial:{{ range $i, $_ := sortByLabel "serial" . }}{{ if $i }},{{ end }} {{ .Labels.serial
        }}{{ end }}.{{ end }}{{ with printf "topk(10, group by (namespace, pod, container, container_id) (last_over_time(holder:amdgpu_held:info{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,partition=~%[4]q}[15m]) and on (gpu) amdgpu_health_finding{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,reason=''pages_pending''}))" $labels.instance $labels.cluster (or $labels.gpu ".*") (or $labels.partition ".*") | query }} Lately on it:{{ range $i, $_ := sortByLabel "container_id" . }}{{ if $i }},{{ end }} {{ if .Labels.pod }}{{ .Labels.namespace }}/{{ .Labels.pod }}{{ else }}{{ or .Labels.container .Labels.container_id }}{{ end }}{{ end }}.{{ end }}'
      runbook_url: docs/runbook.md#pages_pending
  - alert: AMDGPUPagesRetired
    expr: count without (gpu) (max without (action) (amdgpu_health_finding{hw_id="", job="rocm-exporter", reason=~"pages_retired"}) unless on (job, cluster, instance, gpu) amdgpu_health_finding{hw_id="", job="rocm-exporter", reason=~"bad_page_limit"}) > 1 or ignoring (gpu) (max without (action) (amdgpu_health_finding{hw_id="", job="rocm-exporter", reason=~"pages_retired"}) unless on (job, cluster, instance, gpu) amdgpu_health_finding{hw_id="", job="rocm-exporter", reason=~"bad_page_limit"})
    for: 15m
    keep_firing_for: 5m
    labels:
      severity: '{{ if eq $labels.state "unhealthy" }}critical{{ else }}warning{{ end }}'
      action: replace
    annotations:
      summary: '{{ $labels.instance }}, {{ if $labels.gpu }}GPU {{ $labels.gpu }}{{ else }}GPUs{{ range printf "amdgpu_health_finding{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,reason=''pages_retired''}" $labels.instance $labels.cluster (or $labels.gpu ".*") (or $labels.partition ".*") | query | sortByLabel "gpu" }} {{ .Labels.gpu }}{{ end }}{{ end }}: many bad pages'
      description: 'The GPU has more bad memory pages than `retired_pages` allows. {{ with printf "amdgpu_health_finding{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,reason=''pages_retired'',action!=''replace''}" $labels.instance $labels.cluster (or $labels.gpu ".*") (or $labels.partition ".*") | query }}Another of its findings calls for more: `{{ (first .).Labels.action }}`. See the actions in the runbook.{{ else }}Drain the node, and have the board replaced.{{ end }}{{ with printf "group by (serial) (amdgpu_info{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,serial!=''''} and on (gpu) amdgpu_health_finding{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,reason=''pages_retired''})" $labels.instance $labels.cluster (or $labels.gpu ".*") (or $labels.partition ".*") | query }} Serial:{{ range $i, $_ := sortByLabel "serial" . }}{{ if $i }},{{ end }} {{ .Labels.serial }}{{ end }}.{{ end }}{{ with printf "topk(10, group by (namespace, pod, container,
        container_id) (last_over_time(holder:amdgpu_held:info{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,partition=~%[4]q}[15m]) and on (gpu) amdgpu_health_finding{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,reason=''pages_retired''}))" $labels.instance $labels.cluster (or $labels.gpu ".*") (or $labels.partition ".*") | query }} Lately on it:{{ range $i, $_ := sortByLabel "container_id" . }}{{ if $i }},{{ end }} {{ if .Labels.pod }}{{ .Labels.namespace }}/{{ .Labels.pod }}{{ else }}{{ or .Labels.container .Labels.container_id }}{{ end }}{{ end }}.{{ end }}'
      runbook_url: docs/runbook.md#pages_retired
  - alert: AMDGPUTemperatureHigh
    expr: count without (gpu) (max without (action) (amdgpu_health_finding{hw_id="", job="rocm-exporter", reason=~"temperature_high"}) unless on (job, cluster, instance, gpu) amdgpu_health_finding{hw_id="", job="rocm-exporter", reason=~"temperature_critical"}) > 1 or ignoring (gpu) (max without (action) (amdgpu_health_finding{hw_id="", job="rocm-exporter", reason=~"temperature_high"}) unless on (job, cluster, instance, gpu) amdgpu_health_finding{hw_id="", job="rocm-exporter", reason=~"temperature_critical"})
    for: 5m
    keep_firing_for: 5m
    labels:
      severity: '{{ if eq $labels.state "unhealthy" }}critical{{ else }}warning{{ end }}'
      action: check_cooling
    annotations:
      summary: '{{ $labels.instance }}, {{ if $labels.gpu }}GPU {{ $labels.gpu }}{{ else }}GPUs{{ range printf "amdgpu_health_finding{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,reason=''temperature_high''}" $labels.instance $labels.cluster (or $labels.gpu ".*") (or $labels.partition ".*") | query | sortByLabel "gpu" }} {{ .Labels.gpu }}{{ end }}{{ end }}: too hot'
      description: 'A sensor has reached the card''s own critical temperature, or is within `temperature_margin_celsius` of it. An APU reports no such limit, so `apu_critical_celsius` is used for it. {{ with printf "amdgpu_health_finding{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,reason=''temperature_high'',action!=''check_cooling''}" $labels.instance $labels.cluster (or $labels.gpu ".*") (or $labels.partition ".*") | query }}Another of its findings calls for more: `{{ (first .).Labels.action }}`. See the actions in the runbook.{{ else }}Check fans, airflow, coolant and inlet temperature.{{ end }}{{ with printf "group by (serial) (amdgpu_info{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,serial!=''''} and on (gpu) amdgpu_health_finding{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,reason=''temperature_high''})" $labels.instance $labels.cluster (or $labels.gpu ".*") (or $labels.partition ".*") | query }} Serial:{{ range $i, $_ := sortByLabel
        "serial" . }}{{ if $i }},{{ end }} {{ .Labels.serial }}{{ end }}.{{ end }}{{ with printf "topk(10, group by (namespace, pod, container, container_id) (last_over_time(holder:amdgpu_held:info{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,partition=~%[4]q}[15m]) and on (gpu) amdgpu_health_finding{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,reason=''temperature_high''}))" $labels.instance $labels.cluster (or $labels.gpu ".*") (or $labels.partition ".*") | query }} Lately on it:{{ range $i, $_ := sortByLabel "container_id" . }}{{ if $i }},{{ end }} {{ if .Labels.pod }}{{ .Labels.namespace }}/{{ .Labels.pod }}{{ else }}{{ or .Labels.container .Labels.container_id }}{{ end }}{{ end }}.{{ end }}'
      runbook_url: docs/runbook.md#temperature_high
  - alert: AMDGPUThermalThrottling
    expr: count without (gpu) (max without (action) (amdgpu_health_finding{hw_id="", job="rocm-exporter", reason=~"thermal_throttling"}) unless on (job, cluster, instance, gpu) amdgpu_health_finding{hw_id="", job="rocm-exporter", reason=~"temperature_critical|temperature_high"}) > 1 or ignoring (gpu) (max without (action) (amdgpu_health_finding{hw_id="", job="rocm-exporter", reason=~"thermal_throttling"}) unless on (job, cluster, instance, gpu) amdgpu_health_finding{hw_id="", job="rocm-exporter", reason=~"temperature_critical|temperature_high"})
    for: 10m
    keep_firing_for: 5m
    labels:
      severity: '{{ if eq $labels.state "unhealthy" }}critical{{ else }}warning{{ end }}'
      action: check_cooling
    annotations:
      summary: '{{ $labels.instance }}, {{ if $labels.gpu }}GPU {{ $labels.gpu }}{{ else }}GPUs{{ range printf "amdgpu_health_finding{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,reason=''thermal_throttling''}" $labels.instance $labels.cluster (or $labels.gpu ".*") (or $labels.partition ".*") | query | sortByLabel "gpu" }} {{ .Labels.gpu }}{{ end }}{{ end }}: slowed by heat'
      description: 'Heat has slowed the GPU for more than `throttled_ratio` of the time, and this has lasted for `sustain_seconds`. On a GPU that does not measure that, such as an MI300 on Linux 6.12, it means that the kernel keeps logging throttling. Running at the power cap is not a fault. {{ with printf "amdgpu_health_finding{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,reason=''thermal_throttling'',action!=''check_cooling''}" $labels.instance $labels.cluster (or $labels.gpu ".*") (or $labels.partition ".*") | query }}Another of its findings calls for more: `{{ (first .).Labels.action }}`. See the actions in the runbook.{{ else }}Check fans, airflow, coolant and inlet temperature.{{ end }}{{ with printf "group by (serial) (amdgpu_info{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,serial!=''''} and on (gpu) amdgpu_health_finding{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,reason=''thermal_throttling''})" $labels.instance $labels.cluster
        (or $labels.gpu ".*") (or $labels.partition ".*") | query }} Serial:{{ range $i, $_ := sortByLabel "serial" . }}{{ if $i }},{{ end }} {{ .Labels.serial }}{{ end }}.{{ end }}{{ with printf "topk(10, group by (namespace, pod, container, container_id) (last_over_time(holder:amdgpu_held:info{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,partition=~%[4]q}[15m]) and on (gpu) amdgpu_health_finding{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,reason=''thermal_throttling''}))" $labels.instance $labels.cluster (or $labels.gpu ".*") (or $labels.partition ".*") | query }} Lately on it:{{ range $i, $_ := sortByLabel "container_id" . }}{{ if $i }},{{ end }} {{ if .Labels.pod }}{{ .Labels.namespace }}/{{ .Labels.pod }}{{ else }}{{ or .Labels.container .Labels.container_id }}{{ end }}{{ end }}.{{ end }}'
      runbook_url: docs/runbook.md#thermal_throttling
  - alert: AMDGPUPcieWidth
    expr: count without (gpu) (max without (action) (amdgpu_health_finding{hw_id="", job="rocm-exporter", reason=~"pcie_width"}) unless on (job, cluster, instance, gpu) amdgpu_health_finding{hw_id="", job="rocm-exporter", reason=~"lost"}) > 1 or ignoring (gpu) (max without (action) (amdgpu_health_finding{hw_id="", job="rocm-exporter", reason=~"pcie_width"}) unless on (job, cluster, instance, gpu) amdgpu_health_finding{hw_id="", job="rocm-exporter", reason=~"lost"})
    for: 10m
    keep_firing_for: 5m
    labels:
      severity: '{{ if eq $labels.state "unhealthy" }}critical{{ else }}warning{{ end }}'
      action: reboot
    annotations:
      summary: '{{ $labels.instance }}, {{ if $labels.gpu }}GPU {{ $labels.gpu }}{{ else }}GPUs{{ range printf "amdgpu_health_finding{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,reason=''pcie_width''}" $labels.instance $labels.cluster (or $labels.gpu ".*") (or $labels.partition ".*") | query | sortByLabel "gpu" }} {{ .Labels.gpu }}{{ end }}{{ end }}: PCIe lanes lost'
      description: 'The PCIe link is using fewer lanes than both the card and its slot have. A Radeon drops lanes to save power, so it is judged only under load. The link''s speed is never judged. If a reboot does not help, reseat the card. {{ with printf "amdgpu_health_finding{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,reason=''pcie_width'',action!=''reboot''}" $labels.instance $labels.cluster (or $labels.gpu ".*") (or $labels.partition ".*") | query }}Another of its findings calls for more: `{{ (first .).Labels.action }}`. See the actions in the runbook.{{ else }}Drain the node, save `dmesg` and the ECC counts, which a reboot erases, and reboot.{{ end }}{{ with printf "group by (serial) (amdgpu_info{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,serial!=''''} and on (gpu) amdgpu_health_finding{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,reason=''pcie_width''})" $labels.instance $labels.cluster (or $labels.gpu ".*") (or $labels.partition
        ".*") | query }} Serial:{{ range $i, $_ := sortByLabel "serial" . }}{{ if $i }},{{ end }} {{ .Labels.serial }}{{ end }}.{{ end }}{{ with printf "topk(10, group by (namespace, pod, container, container_id) (last_over_time(holder:amdgpu_held:info{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,partition=~%[4]q}[15m]) and on (gpu) amdgpu_health_finding{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,reason=''pcie_width''}))" $labels.instance $labels.cluster (or $labels.gpu ".*") (or $labels.partition ".*") | query }} Lately on it:{{ range $i, $_ := sortByLabel "container_id" . }}{{ if $i }},{{ end }} {{ if .Labels.pod }}{{ .Labels.namespace }}/{{ .Labels.pod }}{{ else }}{{ or .Labels.container .Labels.container_id }}{{ end }}{{ end }}.{{ end }}'
      runbook_url: docs/runbook.md#pcie_width
  - alert: AMDGPUPcieError
    expr: count without (gpu) (max without (action) (amdgpu_health_finding{hw_id="", job="rocm-exporter", reason=~"pcie_error"}) unless on (job, cluster, instance) amdgpu_health_finding{hw_id="", job="rocm-exporter", reason=~"lost|ecc_uncorrectable|bad_page_limit|reset_failed|unresponsive|firmware_frozen"}) > 1 or ignoring (gpu) (max without (action) (amdgpu_health_finding{hw_id="", job="rocm-exporter", reason=~"pcie_error"}) unless on (job, cluster, instance) amdgpu_health_finding{hw_id="", job="rocm-exporter", reason=~"lost|ecc_uncorrectable|bad_page_limit|reset_failed|unresponsive|firmware_frozen"})
    for: 3m
    keep_firing_for: 5m
    labels:
      severity: '{{ if eq $labels.state "unhealthy" }}critical{{ else }}warning{{ end }}'
      action: watch
    annotations:
      summary: '{{ $labels.instance }}, {{ if $labels.gpu }}GPU {{ $labels.gpu }}{{ else }}GPUs{{ range printf "amdgpu_health_finding{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,reason=''pcie_error''}" $labels.instance $labels.cluster (or $labels.gpu ".*") (or $labels.partition ".*") | query | sortByLabel "gpu" }} {{ .Labels.gpu }}{{ end }}{{ end }}: uncorrected PCIe error'
      description: 'The kernel logged or counted a new PCIe error that the link could not correct, at the GPU, its bridges or its slot. The kernel may have reset the GPU to recover. If the error comes back, reseat the card. {{ with printf "amdgpu_health_finding{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,reason=''pcie_error'',action!=''watch''}" $labels.instance $labels.cluster (or $labels.gpu ".*") (or $labels.partition ".*") | query }}Another of its findings calls for more: `{{ (first .).Labels.action }}`. See the actions in the runbook.{{ else }}Nothing to do now. Look into it if it comes back.{{ end }}{{ with printf "group by (serial) (amdgpu_info{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,serial!=''''} and on (gpu) amdgpu_health_finding{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,reason=''pcie_error''})" $labels.instance $labels.cluster (or $labels.gpu ".*") (or $labels.partition ".*") | query }} Serial:{{ range $i, $_ := sortByLabel
        "serial" . }}{{ if $i }},{{ end }} {{ .Labels.serial }}{{ end }}.{{ end }}{{ with printf "topk(10, group by (namespace, pod, container, container_id) (last_over_time(holder:amdgpu_held:info{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,partition=~%[4]q}[15m]) and on (gpu) amdgpu_health_finding{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,reason=''pcie_error''}))" $labels.instance $labels.cluster (or $labels.gpu ".*") (or $labels.partition ".*") | query }} Lately on it:{{ range $i, $_ := sortByLabel "container_id" . }}{{ if $i }},{{ end }} {{ if .Labels.pod }}{{ .Labels.namespace }}/{{ .Labels.pod }}{{ else }}{{ or .Labels.container .Labels.container_id }}{{ end }}{{ end }}.{{ end }}'
      runbook_url: docs/runbook.md#pcie_error
  - alert: AMDGPUPcieReplays
    expr: count without (gpu) (max without (action) (amdgpu_health_finding{hw_id="", job="rocm-exporter", reason=~"pcie_replays"}) unless on (job, cluster, instance, gpu) amdgpu_health_finding{hw_id="", job="rocm-exporter", reason=~"lost|pcie_width"}) > 1 or ignoring (gpu) (max without (action) (amdgpu_health_finding{hw_id="", job="rocm-exporter", reason=~"pcie_replays"}) unless on (job, cluster, instance, gpu) amdgpu_health_finding{hw_id="", job="rocm-exporter", reason=~"lost|pcie_width"})
    for: 15m
    keep_firing_for: 5m
    labels:
      severity: '{{ if eq $labels.state "unhealthy" }}critical{{ else }}warning{{ end }}'
      action: watch
    annotations:
      summary: '{{ $labels.instance }}, {{ if $labels.gpu }}GPU {{ $labels.gpu }}{{ else }}GPUs{{ range printf "amdgpu_health_finding{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,reason=''pcie_replays''}" $labels.instance $labels.cluster (or $labels.gpu ".*") (or $labels.partition ".*") | query | sortByLabel "gpu" }} {{ .Labels.gpu }}{{ end }}{{ end }}: many PCIe replays'
      description: 'The PCIe link has to send packets again more often than `pcie_replays_per_hour` allows. A bad riser or cable can cause this. {{ with printf "amdgpu_health_finding{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,reason=''pcie_replays'',action!=''watch''}" $labels.instance $labels.cluster (or $labels.gpu ".*") (or $labels.partition ".*") | query }}Another of its findings calls for more: `{{ (first .).Labels.action }}`. See the actions in the runbook.{{ else }}Nothing to do now. Look into it if it comes back.{{ end }}{{ with printf "group by (serial) (amdgpu_info{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,serial!=''''} and on (gpu) amdgpu_health_finding{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,reason=''pcie_replays''})" $labels.instance $labels.cluster (or $labels.gpu ".*") (or $labels.partition ".*") | query }} Serial:{{ range $i, $_ := sortByLabel "serial" . }}{{ if $i }},{{ end }} {{ .Labels.serial }}{{ end }}.{{ end
        }}{{ with printf "topk(10, group by (namespace, pod, container, container_id) (last_over_time(holder:amdgpu_held:info{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,partition=~%[4]q}[15m]) and on (gpu) amdgpu_health_finding{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,reason=''pcie_replays''}))" $labels.instance $labels.cluster (or $labels.gpu ".*") (or $labels.partition ".*") | query }} Lately on it:{{ range $i, $_ := sortByLabel "container_id" . }}{{ if $i }},{{ end }} {{ if .Labels.pod }}{{ .Labels.namespace }}/{{ .Labels.pod }}{{ else }}{{ or .Labels.container .Labels.container_id }}{{ end }}{{ end }}.{{ end }}'
      runbook_url: docs/runbook.md#pcie_replays
  - alert: AMDGPUXgmiLinkDown
    expr: count without (gpu) (max without (action) (amdgpu_health_finding{hw_id="", job="rocm-exporter", reason=~"xgmi_link_down"}) unless on (job, cluster, instance) amdgpu_health_finding{hw_id="", job="rocm-exporter", reason=~"lost|ecc_uncorrectable|bad_page_limit|reset_failed|unresponsive|firmware_frozen|unbound"}) > 1 or ignoring (gpu) (max without (action) (amdgpu_health_finding{hw_id="", job="rocm-exporter", reason=~"xgmi_link_down"}) unless on (job, cluster, instance) amdgpu_health_finding{hw_id="", job="rocm-exporter", reason=~"lost|ecc_uncorrectable|bad_page_limit|reset_failed|unresponsive|firmware_frozen|unbound"})
    for: 5m
    keep_firing_for: 5m
    labels:
      severity: '{{ if eq $labels.state "unhealthy" }}critical{{ else }}warning{{ end }}'
      action: reboot
    annotations:
      summary: '{{ $labels.instance }}, {{ if $labels.gpu }}GPU {{ $labels.gpu }}{{ else }}GPUs{{ range printf "amdgpu_health_finding{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,reason=''xgmi_link_down''}" $labels.instance $labels.cluster (or $labels.gpu ".*") (or $labels.partition ".*") | query | sortByLabel "gpu" }} {{ .Labels.gpu }}{{ end }}{{ end }}: XGMI link down'
      description: 'An XGMI link to another GPU is down. Either it worked earlier, or this board has fewer links up than others in its hive. If a reboot does not help, have the boards at both ends checked. {{ with printf "amdgpu_health_finding{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,reason=''xgmi_link_down'',action!=''reboot''}" $labels.instance $labels.cluster (or $labels.gpu ".*") (or $labels.partition ".*") | query }}Another of its findings calls for more: `{{ (first .).Labels.action }}`. See the actions in the runbook.{{ else }}Drain the node, save `dmesg` and the ECC counts, which a reboot erases, and reboot.{{ end }}{{ with printf "group by (serial) (amdgpu_info{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,serial!=''''} and on (gpu) amdgpu_health_finding{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,reason=''xgmi_link_down''})" $labels.instance $labels.cluster (or $labels.gpu ".*") (or $labels.partition ".*") | query }} Serial:{{
        range $i, $_ := sortByLabel "serial" . }}{{ if $i }},{{ end }} {{ .Labels.serial }}{{ end }}.{{ end }}{{ with printf "topk(10, group by (namespace, pod, container, container_id) (last_over_time(holder:amdgpu_held:info{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,partition=~%[4]q}[15m]) and on (gpu) amdgpu_health_finding{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,reason=''xgmi_link_down''}))" $labels.instance $labels.cluster (or $labels.gpu ".*") (or $labels.partition ".*") | query }} Lately on it:{{ range $i, $_ := sortByLabel "container_id" . }}{{ if $i }},{{ end }} {{ if .Labels.pod }}{{ .Labels.namespace }}/{{ .Labels.pod }}{{ else }}{{ or .Labels.container .Labels.container_id }}{{ end }}{{ end }}.{{ end }}'
      runbook_url: docs/runbook.md#xgmi_link_down
  - alert: AMDGPUReset
    expr: count without (gpu) (max without (action) (amdgpu_health_finding{hw_id="", job="rocm-exporter", reason=~"reset"}) unless on (job, cluster, instance, gpu) amdgpu_health_finding{hw_id="", job="rocm-exporter", reason=~"hardware_error|pcie_error|recurring"} unless on (job, cluster, instance) amdgpu_health_finding{hw_id="", job="rocm-exporter", reason=~"lost|ecc_uncorrectable|bad_page_limit|reset_failed|unresponsive|firmware_frozen"}) > 1 or ignoring (gpu) (max without (action) (amdgpu_health_finding{hw_id="", job="rocm-exporter", reason=~"reset"}) unless on (job, cluster, instance, gpu) amdgpu_health_finding{hw_id="", job="rocm-exporter", reason=~"hardware_error|pcie_error|recurring"} unless on (job, cluster, instance) amdgpu_health_finding{hw_id="", job="rocm-exporter", reason=~"lost|ecc_uncorrectable|bad_page_limit|reset_failed|unresponsive|firmware_frozen"})
    for: 6m
    keep_firing_for: 5m
    labels:
      severity: '{{ if eq $labels.state "unhealthy" }}critical{{ else }}warning{{ end }}'
      action: watch
    annotations:
      summary: '{{ $labels.instance }}, {{ if $labels.gpu }}GPU {{ $labels.gpu }}{{ else }}GPUs{{ range printf "amdgpu_health_finding{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,reason=''reset''}" $labels.instance $labels.cluster (or $labels.gpu ".*") (or $labels.partition ".*") | query | sortByLabel "gpu" }} {{ .Labels.gpu }}{{ end }}{{ end }}: reset by the driver'
      description: 'The driver reset the GPU, which ended the work on it. {{ with printf "amdgpu_health_finding{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,reason=''reset'',action!=''watch''}" $labels.instance $labels.cluster (or $labels.gpu ".*") (or $labels.partition ".*") | query }}Another of its findings calls for more: `{{ (first .).Labels.action }}`. See the actions in the runbook.{{ else }}Nothing to do now. Look into it if it comes back.{{ end }}{{ with printf "group by (serial) (amdgpu_info{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,serial!=''''} and on (gpu) amdgpu_health_finding{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,reason=''reset''})" $labels.instance $labels.cluster (or $labels.gpu ".*") (or $labels.partition ".*") | query }} Serial:{{ range $i, $_ := sortByLabel "serial" . }}{{ if $i }},{{ end }} {{ .Labels.serial }}{{ end }}.{{ end }}{{ with printf "topk(10, group by (namespace, pod, container, container_id) (last_over_time(holder:amdgpu_held:info{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,partition=~%[4]q}[15m])
        and on (gpu) amdgpu_health_finding{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,reason=''reset''}))" $labels.instance $labels.cluster (or $labels.gpu ".*") (or $labels.partition ".*") | query }} Lately on it:{{ range $i, $_ := sortByLabel "container_id" . }}{{ if $i }},{{ end }} {{ if .Labels.pod }}{{ .Labels.namespace }}/{{ .Labels.pod }}{{ else }}{{ or .Labels.container .Labels.container_id }}{{ end }}{{ end }}.{{ end }}'
      runbook_url: docs/runbook.md#reset
  - alert: AMDGPURingTimeout
    expr: count without (gpu) (max without (action) (amdgpu_health_finding{hw_id="", job="rocm-exporter", reason=~"ring_timeout"}) unless on (job, cluster, instance) amdgpu_health_finding{hw_id="", job="rocm-exporter", reason=~"lost|ecc_uncorrectable|bad_page_limit|reset_failed|unresponsive|firmware_frozen|reset|hardware_error"}) > 1 or ignoring (gpu) (max without (action) (amdgpu_health_finding{hw_id="", job="rocm-exporter", reason=~"ring_timeout"}) unless on (job, cluster, instance) amdgpu_health_finding{hw_id="", job="rocm-exporter", reason=~"lost|ecc_uncorrectable|bad_page_limit|reset_failed|unresponsive|firmware_frozen|reset|hardware_error"})
    for: 3m
    keep_firing_for: 5m
    labels:
      severity: '{{ if eq $labels.state "unhealthy" }}critical{{ else }}warning{{ end }}'
      action: check_application
    annotations:
      summary: '{{ $labels.instance }}, {{ if $labels.gpu }}GPU {{ $labels.gpu }}{{ else }}GPUs{{ range printf "amdgpu_health_finding{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,reason=''ring_timeout''}" $labels.instance $labels.cluster (or $labels.gpu ".*") (or $labels.partition ".*") | query | sortByLabel "gpu" }} {{ .Labels.gpu }}{{ end }}{{ end }}: a job timed out'
      description: 'Work on one of the GPU''s rings, which are its command queues, did not finish in time. {{ with printf "amdgpu_health_finding{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,reason=''ring_timeout'',action!=''check_application''}" $labels.instance $labels.cluster (or $labels.gpu ".*") (or $labels.partition ".*") | query }}Another of its findings calls for more: `{{ (first .).Labels.action }}`. See the actions in the runbook.{{ else }}Find the workload that was running; the hardware is probably sound.{{ end }}{{ with printf "group by (serial) (amdgpu_info{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,serial!=''''} and on (gpu) amdgpu_health_finding{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,reason=''ring_timeout''})" $labels.instance $labels.cluster (or $labels.gpu ".*") (or $labels.partition ".*") | query }} Serial:{{ range $i, $_ := sortByLabel "serial" . }}{{ if $i }},{{ end }} {{ .Labels.serial }}{{ end }}.{{ end }}{{
        with printf "topk(10, group by (namespace, pod, container, container_id) (last_over_time(holder:amdgpu_held:info{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,partition=~%[4]q}[15m]) and on (gpu) amdgpu_health_finding{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,reason=''ring_timeout''}))" $labels.instance $labels.cluster (or $labels.gpu ".*") (or $labels.partition ".*") | query }} Lately on it:{{ range $i, $_ := sortByLabel "container_id" . }}{{ if $i }},{{ end }} {{ if .Labels.pod }}{{ .Labels.namespace }}/{{ .Labels.pod }}{{ else }}{{ or .Labels.container .Labels.container_id }}{{ end }}{{ end }}.{{ end }}'
      runbook_url: docs/runbook.md#ring_timeout
  - alert: AMDGPUQueueHang
    expr: count without (gpu) (max without (action) (amdgpu_health_finding{hw_id="", job="rocm-exporter", reason=~"queue_hang"}) unless on (job, cluster, instance, gpu) amdgpu_health_finding{hw_id="", job="rocm-exporter", reason=~"ring_timeout"} unless on (job, cluster, instance) amdgpu_health_finding{hw_id="", job="rocm-exporter", reason=~"lost|ecc_uncorrectable|bad_page_limit|reset_failed|unresponsive|firmware_frozen|reset|hardware_error"}) > 1 or ignoring (gpu) (max without (action) (amdgpu_health_finding{hw_id="", job="rocm-exporter", reason=~"queue_hang"}) unless on (job, cluster, instance, gpu) amdgpu_health_finding{hw_id="", job="rocm-exporter", reason=~"ring_timeout"} unless on (job, cluster, instance) amdgpu_health_finding{hw_id="", job="rocm-exporter", reason=~"lost|ecc_uncorrectable|bad_page_limit|reset_failed|unresponsive|firmware_frozen|reset|hardware_error"})
    for: 3m
    keep_firing_for: 5m
    labels:
      severity: '{{ if eq $labels.state "unhealthy" }}critical{{ else }}warning{{ end }}'
      action: check_application
    annotations:
      summary: '{{ $labels.instance }}, {{ if $labels.gpu }}GPU {{ $labels.gpu }}{{ else }}GPUs{{ range printf "amdgpu_health_finding{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,reason=''queue_hang''}" $labels.instance $labels.cluster (or $labels.gpu ".*") (or $labels.partition ".*") | query | sortByLabel "gpu" }} {{ .Labels.gpu }}{{ end }}{{ end }}: a queue hung'
      description: 'The driver could not stop a queue of work, or the GPU''s scheduler did not answer. {{ with printf "amdgpu_health_finding{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,reason=''queue_hang'',action!=''check_application''}" $labels.instance $labels.cluster (or $labels.gpu ".*") (or $labels.partition ".*") | query }}Another of its findings calls for more: `{{ (first .).Labels.action }}`. See the actions in the runbook.{{ else }}Find the workload that was running; the hardware is probably sound.{{ end }}{{ with printf "group by (serial) (amdgpu_info{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,serial!=''''} and on (gpu) amdgpu_health_finding{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,reason=''queue_hang''})" $labels.instance $labels.cluster (or $labels.gpu ".*") (or $labels.partition ".*") | query }} Serial:{{ range $i, $_ := sortByLabel "serial" . }}{{ if $i }},{{ end }} {{ .Labels.serial }}{{ end }}.{{ end }}{{ with printf
        "topk(10, group by (namespace, pod, container, container_id) (last_over_time(holder:amdgpu_held:info{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,partition=~%[4]q}[15m]) and on (gpu) amdgpu_health_finding{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,reason=''queue_hang''}))" $labels.instance $labels.cluster (or $labels.gpu ".*") (or $labels.partition ".*") | query }} Lately on it:{{ range $i, $_ := sortByLabel "container_id" . }}{{ if $i }},{{ end }} {{ if .Labels.pod }}{{ .Labels.namespace }}/{{ .Labels.pod }}{{ else }}{{ or .Labels.container .Labels.container_id }}{{ end }}{{ end }}.{{ end }}'
      runbook_url: docs/runbook.md#queue_hang
  - alert: AMDGPUNoData
    expr: count without (gpu) (max without (action) (amdgpu_health_finding{hw_id="", job="rocm-exporter", reason=~"no_data"}) unless on (job, cluster, instance) amdgpu_health_finding{hw_id="", job="rocm-exporter", reason=~"lost|ecc_uncorrectable|bad_page_limit|reset_failed|unresponsive|firmware_frozen"}) > 1 or ignoring (gpu) (max without (action) (amdgpu_health_finding{hw_id="", job="rocm-exporter", reason=~"no_data"}) unless on (job, cluster, instance) amdgpu_health_finding{hw_id="", job="rocm-exporter", reason=~"lost|ecc_uncorrectable|bad_page_limit|reset_failed|unresponsive|firmware_frozen"})
    for: 10m
    keep_firing_for: 5m
    labels:
      severity: '{{ if eq $labels.state "unhealthy" }}critical{{ else }}warning{{ end }}'
      action: watch
    annotations:
      summary: '{{ $labels.instance }}, {{ if $labels.gpu }}GPU {{ $labels.gpu }}{{ else }}GPUs{{ range printf "amdgpu_health_finding{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,reason=''no_data''}" $labels.instance $labels.cluster (or $labels.gpu ".*") (or $labels.partition ".*") | query | sortByLabel "gpu" }} {{ .Labels.gpu }}{{ end }}{{ end }}: cannot be read'
      description: 'The GPU could not be read, and no other finding explains why. {{ with printf "amdgpu_health_finding{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,reason=''no_data'',action!=''watch''}" $labels.instance $labels.cluster (or $labels.gpu ".*") (or $labels.partition ".*") | query }}Another of its findings calls for more: `{{ (first .).Labels.action }}`. See the actions in the runbook.{{ else }}Nothing to do now. Look into it if it comes back.{{ end }}{{ with printf "group by (serial) (amdgpu_info{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,serial!=''''} and on (gpu) amdgpu_health_finding{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,reason=''no_data''})" $labels.instance $labels.cluster (or $labels.gpu ".*") (or $labels.partition ".*") | query }} Serial:{{ range $i, $_ := sortByLabel "serial" . }}{{ if $i }},{{ end }} {{ .Labels.serial }}{{ end }}.{{ end }}{{ with printf "topk(10, group by (namespace, pod, container, container_id)
        (last_over_time(holder:amdgpu_held:info{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,partition=~%[4]q}[15m]) and on (gpu) amdgpu_health_finding{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,reason=''no_data''}))" $labels.instance $labels.cluster (or $labels.gpu ".*") (or $labels.partition ".*") | query }} Lately on it:{{ range $i, $_ := sortByLabel "container_id" . }}{{ if $i }},{{ end }} {{ if .Labels.pod }}{{ .Labels.namespace }}/{{ .Labels.pod }}{{ else }}{{ or .Labels.container .Labels.container_id }}{{ end }}{{ end }}.{{ end }}'
      runbook_url: docs/runbook.md#no_data
  - alert: AMDGPUMissing
    expr: amdgpu_node_health_finding{job="rocm-exporter", reason="gpus_missing"} unless on (job, cluster, instance) amdgpu_health_finding{hw_id="", job="rocm-exporter", reason=~"lost"} unless on (job, cluster, instance) (amdgpu_health_acknowledged{hw_id="", job="rocm-exporter", reason="lost"} and on (job, cluster, instance, gpu) amdgpu_up{hw_id="", job="rocm-exporter"})
    for: 5m
    keep_firing_for: 5m
    labels:
      severity: critical
    annotations:
      summary: '{{ $labels.instance }}: has fewer GPUs than expected'
      description: The node has fewer GPUs on its PCI bus than `--expect-gpus`. This catches a GPU that was gone before the exporter started. Each die of an MI250X counts as a GPU, and so does a GPU that vfio-pci holds. Partitions do not count. Drain the node, save `dmesg` and the ECC counts, which a reboot erases, and reboot.
      runbook_url: docs/runbook.md#gpus_missing
  - alert: AMDGPUNicDown
    expr: max without (action) (amdgpu_nic_health_finding{job="rocm-exporter", reason="nic_down"})
    for: 2m
    keep_firing_for: 5m
    labels:
      severity: '{{ if eq $labels.state "unhealthy" }}critical{{ else }}warning{{ end }}'
      action: check_link
    annotations:
      summary: '{{ $labels.instance }}, NIC {{ $labels.nic }} port {{ $labels.port }}: link down'
      description: A port of an RDMA NIC has worked, in this boot or an earlier one, and has now been down for `sustain_seconds`. Jobs that span nodes fail or slow down. If its state is INIT, the link is there, so check the subnet manager. If the NIC has left the PCI bus, reseat it. If no driver has started it, `dmesg` says why. Check the NIC's cable, its transceivers and its port on the switch.
      runbook_url: docs/runbook.md#nic_down
  - alert: AMDGPUNicFlapping
    expr: max without (action) (amdgpu_nic_health_finding{job="rocm-exporter", reason="nic_flapping"}) unless on (job, cluster, instance, nic, port) amdgpu_nic_health_finding{job="rocm-exporter", reason=~"nic_down"}
    for: 2m
    keep_firing_for: 5m
    labels:
      severity: '{{ if eq $labels.state "unhealthy" }}critical{{ else }}warning{{ end }}'
      action: check_link
    annotations:
      summary: '{{ $labels.instance }}, NIC {{ $labels.nic }} port {{ $labels.port }}: link keeps dropping'
      description: A port of an RDMA NIC has lost its link more often than `nic_flaps_per_hour` allows. Each loss can stall or end a job that spans nodes. Check the NIC's cable, its transceivers and its port on the switch.
      runbook_url: docs/runbook.md#nic_flapping
  - alert: AMDGPUNicSlow
    expr: max without (action) (amdgpu_nic_health_finding{job="rocm-exporter", reason="nic_slow"}) unless on (job, cluster, instance, nic, port) amdgpu_nic_health_finding{job="rocm-exporter", reason=~"nic_down|nic_flapping"}
    for: 10m
    keep_firing_for: 5m
    labels:
      severity: '{{ if eq $labels.state "unhealthy" }}critical{{ else }}warning{{ end }}'
      action: check_link
    annotations:
      summary: '{{ $labels.instance }}, NIC {{ $labels.nic }} port {{ $labels.port }}: slower than its like'
      description: A port of an RDMA NIC runs at a lower speed than the node's other cards of its model. A collective call goes at the pace of its slowest link. Check the NIC's cable, its transceivers and its port on the switch.
      runbook_url: docs/runbook.md#nic_slow
  - alert: AMDGPUNicErrors
    expr: max without (action) (amdgpu_nic_health_finding{job="rocm-exporter", reason="nic_errors"}) unless on (job, cluster, instance, nic, port) amdgpu_nic_health_finding{job="rocm-exporter", reason=~"nic_down|nic_flapping"}
    for: 15m
    keep_firing_for: 5m
    labels:
      severity: '{{ if eq $labels.state "unhealthy" }}critical{{ else }}warning{{ end }}'
      action: check_link
    annotations:
      summary: '{{ $labels.instance }}, NIC {{ $labels.nic }} port {{ $labels.port }}: many link errors'
      description: A port of an RDMA NIC gets damaged data more often than `nic_errors_per_hour` allows, or has counted a new burst of errors. An old count that does not rise is not a fault. Check the NIC's cable, its transceivers and its port on the switch.
      runbook_url: docs/runbook.md#nic_errors
- name: amdgpu-use-and-exporter
  rules:
  - alert: AMDGPUDisappeared
    expr: max_over_time(amdgpu_exporter_gpus{job="rocm-exporter"}[6h]) - amdgpu_exporter_gpus{job="rocm-exporter"} > 0 and on (job, cluster, instance) up{job="rocm-exporter"} unless on (job, cluster, instance) amdgpu_node_health_finding{job="rocm-exporter", reason="gpus_missing"} unless on (job, cluster, instance) amdgpu_health_acknowledged{hw_id="", job="rocm-exporter", reason="lost"}
    for: 15m
    keep_firing_for: 5m
    labels:
      severity: warning
    annotations:
      summary: '{{ $labels.instance }}: {{ $value }} fewer GPUs than earlier'
      description: The node has come back with fewer GPUs than it had in the last six hours.
      runbook_url: docs/alerts.md#amdgpudisappeared
  - alert: AMDGPUMemoryNearlyFull
    expr: amdgpu_partition_memory_used_bytes{hw_id="", job="rocm-exporter"} / amdgpu_partition_memory_size_bytes{hw_id="", job="rocm-exporter"} > 0.95 or on (job, cluster, instance, gpu) amdgpu_memory_used_bytes{hw_id="", job="rocm-exporter"} / amdgpu_memory_size_bytes{hw_id="", job="rocm-exporter"} > 0.95
    for: 15m
    keep_firing_for: 5m
    labels:
      severity: info
    annotations:
      summary: '{{ $labels.instance }}, GPU {{ $labels.gpu }}{{ with $labels.partition }} partition {{ . }}{{ end }}: VRAM is {{ $value | humanizePercentage }} full{{ with printf "topk(1, amdgpu_container_memory_used_bytes{job=''rocm-exporter'',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,partition=~%[4]q})" $labels.instance $labels.cluster (or $labels.gpu ".*") (or $labels.partition ".*") | query }}, and its largest user is {{ if (first .).Labels.pod }}{{ (first .).Labels.namespace }}/{{ (first .).Labels.pod }}{{ else }}{{ or (first .).Labels.container (first .).Labels.container_id }}{{ end }}{{ end }}'
      description: The next allocation may fail.{{ with printf "group by (serial) (amdgpu_info{job='rocm-exporter',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,serial!=''})" $labels.instance $labels.cluster (or $labels.gpu ".*") (or $labels.partition ".*") | query }} Serial:{{ range $i, $_ := sortByLabel "serial" . }}{{ if $i }},{{ end }} {{ .Labels.serial }}{{ end }}.{{ end }}{{ with printf "topk(10, group by (namespace, pod, container, container_id) (last_over_time(holder:amdgpu_held:info{job='rocm-exporter',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,partition=~%[4]q}[15m])))" $labels.instance $labels.cluster (or $labels.gpu ".*") (or $labels.partition ".*") | query }} Lately on it:{{ range $i, $_ := sortByLabel "container_id" . }}{{ if $i }},{{ end }} {{ if .Labels.pod }}{{ .Labels.namespace }}/{{ .Labels.pod }}{{ else }}{{ or .Labels.container .Labels.container_id }}{{ end }}{{ end }}.{{ end }}
      runbook_url: docs/alerts.md#amdgpumemorynearlyfull
  - alert: AMDGPUHeldButIdle
    expr: holder:amdgpu_held:info{job="rocm-exporter"} and ignoring (namespace, pod, container, container_id) (rate(amdgpu_partition_busy_seconds_total{hw_id="", job="rocm-exporter"}[3m]) or rate(amdgpu_busy_seconds_total{hw_id="", job="rocm-exporter"}[3m]) or 0 * (amdgpu_asleep{hw_id="", job="rocm-exporter"} == 1)) < 0.01
    for: 1h
    keep_firing_for: 5m
    labels:
      severity: info
    annotations:
      summary: '{{ $labels.instance }}, GPU {{ $labels.gpu }}{{ with $labels.partition }} partition {{ . }}{{ end }}: held by {{ if $labels.pod }}{{ $labels.namespace }}/{{ $labels.pod }}{{ else }}{{ or $labels.container $labels.container_id }}{{ end }} and idle'
      description: The GPU has been busy for less than 1% of the time for an hour.
      runbook_url: docs/alerts.md#amdgpuheldbutidle
  - alert: AMDGPULoadUnattributed
    expr: rate(amdgpu_unattributed_energy_joules_total{hw_id="", job="rocm-exporter"}[5m]) > amdgpu_power_cap_watts{hw_id="", job="rocm-exporter"} / 2 unless on (job, cluster, instance) amdgpu_exporter_feature_up{job="rocm-exporter", feature=~"processes|docker|kubelet_logs|kubelet_socket|container_limit"} == 0
    for: 15m
    keep_firing_for: 5m
    labels:
      severity: warning
    annotations:
      summary: '{{ $labels.instance }}, GPU {{ $labels.gpu }}{{ with $labels.partition }} partition {{ . }}{{ end }}: at work, for nobody that the exporter can see'
      description: Over half of the GPU's power cap goes to no container, so bills will be too low.{{ with printf "group by (serial) (amdgpu_info{job='rocm-exporter',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,serial!=''})" $labels.instance $labels.cluster (or $labels.gpu ".*") (or $labels.partition ".*") | query }} Serial:{{ range $i, $_ := sortByLabel "serial" . }}{{ if $i }},{{ end }} {{ .Labels.serial }}{{ end }}.{{ end }}{{ with printf "topk(10, group by (namespace, pod, container, container_id) (last_over_time(holder:amdgpu_held:info{job='rocm-exporter',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,partition=~%[4]q}[15m])))" $labels.instance $labels.cluster (or $labels.gpu ".*") (or $labels.partition ".*") | query }} Lately on it:{{ range $i, $_ := sortByLabel "container_id" . }}{{ if $i }},{{ end }} {{ if .Labels.pod }}{{ .Labels.namespace }}/{{ .Labels.pod }}{{ else }}{{ or .Labels.container .Labels.container_id }}{{ end }}{{ end }}.{{ end }}
      runbook_url: docs/alerts.md#amdgpuloadunattributed
  - alert: AMDGPUAttributionBroken
    expr: (amdgpu_exporter_feature_up{job="rocm-exporter", feature=~"processes|docker|kubelet_logs|kubelet_socket|container_limit"} == 0 unless on (job, cluster, instance) amdgpu_health_finding{hw_id="", job="rocm-exporter", reason=~"lost|unbound"} unless on (job, cluster, instance) amdgpu_health_acknowledged{hw_id="", job="rocm-exporter", reason=~"lost|unbound"} or amdgpu_exporter_feature_up{job="rocm-exporter", feature="pod_metadata"} == 0) and on (job, cluster, instance) amdgpu_exporter_gpus{job="rocm-exporter"} > 0
    for: 15m
    keep_firing_for: 5m
    labels:
      severity: warning
    annotations:
      summary: '{{ $labels.instance }}: GPU use cannot be attributed ({{ $labels.feature }} is down)'
      description: Container series are missing or have no names. The exporter's log says why.
      runbook_url: docs/alerts.md#amdgpuattributionbroken
  - alert: AMDGPUSchedulerNotTold
    expr: amdgpu_exporter_feature_up{job="rocm-exporter", feature=~"node_condition|device_taints|device_plugin"} == 0 and on (job, cluster, instance) amdgpu_exporter_gpus{job="rocm-exporter"} > 0
    for: 15m
    keep_firing_for: 5m
    labels:
      severity: warning
    annotations:
      summary: '{{ $labels.instance }}: a sick GPU would stay in service ({{ $labels.feature }} is down)'
      description: Kubernetes is not told of the GPUs' health. The exporter's log says why.
      runbook_url: docs/alerts.md#amdgpuschedulernottold
  - alert: AMDGPUTenantLabelsLost
    expr: group by (job, cluster, instance) (amdgpu_container_info{job="rocm-exporter", exported_namespace!=""})
    for: 15m
    keep_firing_for: 5m
    labels:
      severity: warning
    annotations:
      summary: '{{ $labels.instance }}: its pods'' GPU use is booked to the wrong namespace'
      description: Prometheus has replaced the tenants' labels with the exporter's, so bills are wrong.
      runbook_url: docs/alerts.md#amdgputenantlabelslost
  - alert: AMDGPUKernelLogUnread
    expr: amdgpu_exporter_feature_up{job="rocm-exporter", feature="kernel_log"} == 0 and on (job, cluster, instance) amdgpu_exporter_gpus{job="rocm-exporter"} > 0
    for: 15m
    keep_firing_for: 5m
    labels:
      severity: warning
    annotations:
      summary: '{{ $labels.instance }}: the kernel log cannot be read'
      description: Resets, ring timeouts and queue hangs of the node's GPUs go unseen.
      runbook_url: docs/alerts.md#amdgpukernellogunread
  - alert: AMDGPUNicUnread
    expr: amdgpu_exporter_feature_up{job="rocm-exporter", feature="nics"} == 0
    for: 15m
    keep_firing_for: 5m
    labels:
      severity: warning
    annotations:
      summary: '{{ $labels.instance }}: a NIC cannot be read'
      description: Its firmware may be stuck, and its faults go unseen. The exporter's log names it.
      runbook_url: docs/alerts.md#amdgpunicunread
  - alert: AMDGPUHistoryNotKept
    expr: amdgpu_exporter_feature_up{job="rocm-exporter", feature="store"} == 0 and on (job, cluster, instance) amdgpu_exporter_gpus{job="rocm-exporter"} > 0
    for: 15m
    keep_firing_for: 5m
    labels:
      severity: warning
    annotations:
      summary: '{{ $labels.instance }}: the store does not work'
      description: A restart would forget the faults of the node's GPUs. The exporter's log says why.
      runbook_url: docs/alerts.md#amdgpuhistorynotkept
  - alert: AMDGPURecordsLost
    expr: amdgpu_exporter_feature_up{job="rocm-exporter", feature="store_records"} == 0
    for: 5m
    keep_firing_for: 5m
    labels:
      severity: warning
    annotations:
      summary: '{{ $labels.instance }}: the store was damaged, or has lost records'
      description: Bills or faults may be missing. `rocm-exporter history` says which.
      runbook_url: docs/alerts.md#amdgpurecordslost
  - alert: AMDGPUExporterWorkerFailing
    expr: sum without (kind) (increase(amdgpu_exporter_errors_total{job="rocm-exporter", kind=~"worker_.*"}[15m])) > 3 and on (job, cluster, instance) changes(amdgpu_exporter_last_success_timestamp_seconds{job="rocm-exporter"}[5m]) > 0 unless on (job, cluster, instance) amdgpu_health_finding{hw_id="", job="rocm-exporter", state="unhealthy", reason!="cordoned"} unless on (job, cluster, instance) amdgpu_health_acknowledged{hw_id="", job="rocm-exporter", reason=~"unresponsive|reset_failed|lost"}
    for: 15m
    keep_firing_for: 5m
    labels:
      severity: warning
    annotations:
      summary: '{{ $labels.instance }}: the process that reads the GPUs keeps failing'
      description: It hung, crashed or was killed more than three times in 15 minutes.
      runbook_url: docs/alerts.md#amdgpuexporterworkerfailing
  - alert: AMDGPUExporterOwnErrors
    expr: increase(amdgpu_exporter_errors_total{job="rocm-exporter", kind!~"|worker_.*"}[15m]) > 3
    for: 15m
    keep_firing_for: 5m
    labels:
      severity: warning
    annotations:
      summary: '{{ $labels.instance }}: a part of the exporter keeps failing ({{ $labels.kind }})'
      description: A health rule, a figure or an output is missing. The exporter's log has the error.
      runbook_url: docs/alerts.md#amdgpuexporterownerrors
  - alert: AMDGPUExporterStale
    expr: (time() - amdgpu_exporter_last_success_timestamp_seconds{job="rocm-exporter"} > 3 * amdgpu_exporter_sample_interval_seconds{job="rocm-exporter"} and changes(amdgpu_exporter_last_success_timestamp_seconds{job="rocm-exporter"}[2m]) == 0 or amdgpu_exporter_sample_interval_seconds{job="rocm-exporter"} unless amdgpu_exporter_last_success_timestamp_seconds{job="rocm-exporter"}) and on (job, cluster, instance) up{job="rocm-exporter"} unless on (job, cluster, instance) amdgpu_health_finding{hw_id="", job="rocm-exporter", state="unhealthy", reason!="cordoned"} unless on (job, cluster, instance) (count by (job, cluster, instance) (group by (job, cluster, instance, gpu) (amdgpu_health_acknowledged{hw_id="", job="rocm-exporter", reason=~"unresponsive|reset_failed|lost"})) >= on (job, cluster, instance) amdgpu_exporter_gpus{job="rocm-exporter"})
    for: 5m
    keep_firing_for: 5m
    labels:
      severity: critical
    annotations:
      summary: '{{ $labels.instance }}: none of its GPUs is being read'
      description: The exporter answers, but its samples fail. It withholds the old readings.
      runbook_url: docs/alerts.md#amdgpuexporterstale
  - alert: AMDGPUExporterDown
    expr: (up{job="rocm-exporter"} == 0 unless on (job, cluster, instance) instance:amdgpu_down_without_gpus:info{job="rocm-exporter"}) and on (job, cluster) (up{job="rocm-exporter"} == 1 unless on (job, cluster, instance) amdgpu_exporter_gpus{job="rocm-exporter"} == 0)
    for: 5m
    keep_firing_for: 5m
    labels:
      severity: warning
    annotations:
      summary: '{{ $labels.instance }}: the exporter does not answer, so its GPUs are not watched'
      description: Prometheus cannot scrape it. Its page of targets says why.
      runbook_url: docs/alerts.md#amdgpuexporterdown
  - alert: AMDGPUExporterGone
    expr: max by (job, cluster, instance) (max_over_time(amdgpu_exporter_gpus{job="rocm-exporter"}[1h])) > 0 and on (job, cluster, instance) max_over_time(up{job="rocm-exporter"}[1h]) unless on (job, cluster, instance) up{job="rocm-exporter"} and on (job, cluster) (up{job="rocm-exporter"} == 1 unless on (job, cluster, instance) amdgpu_exporter_gpus{job="rocm-exporter"} == 0)
    for: 15m
    keep_firing_for: 5m
    labels:
      severity: info
    annotations:
      summary: '{{ $labels.instance }}: had GPUs, and is no longer scraped'
      description: The node was removed, or its exporter no longer runs there.
      runbook_url: docs/alerts.md#amdgpuexportergone
  - alert: AMDGPUExporterAbsent
    expr: group by (cluster) ((up{job="rocm-exporter"} == 0 unless on (job, cluster, instance) instance:amdgpu_down_without_gpus:info{job="rocm-exporter"}) or (last_over_time(job:amdgpu_pushed_gpus:sum{job="rocm-exporter"}[1d]) > 0 or last_over_time(job:amdgpu_newest_sample_age:seconds{job="rocm-exporter"}[1d]) > 150 unless on (cluster) ({__name__="up"} == 1 or last_over_time(job:amdgpu_pushed_gpus:sum{job="rocm-exporter"}[1d]))) or (group by (cluster) (kube_node_status_capacity{resource="amd_com_gpu"} > 0 or {__name__="amdgpu_exporter_gpus", job!="rocm-exporter"} > 0) and on (cluster) last_over_time(job:amdgpu_newest_sample_age:seconds{job="rocm-exporter"}[1d]) or group by (cluster) (kube_node_status_capacity{resource="amd_com_gpu"} > 0 or {__name__="amdgpu_exporter_gpus", job!="rocm-exporter"} > 0) unless on () (up{job="rocm-exporter"} == 1 unless on (job, cluster, instance) amdgpu_exporter_gpus{job="rocm-exporter"} == 0))) unless on (cluster) (up{job="rocm-exporter"} == 1 unless on (job,
      cluster, instance) amdgpu_exporter_gpus{job="rocm-exporter"} == 0)
    for: 10m
    keep_firing_for: 5m
    labels:
      severity: critical
    annotations:
      summary: No GPU of any node is watched{{ with $labels.cluster }} in {{ . }}{{ end }}
      description: There are GPUs, and Prometheus has no working target with any in the job rocm-exporter.
      runbook_url: docs/alerts.md#amdgpuexporterabsent
- name: amdgpu-fleet-service
  rules:
  - alert: AMDGPUFleetServiceDown
    expr: max by (cluster) (amdgpu_fleet_database_up{job="rocm-exporter-fleet"} or 0 * up{job="rocm-exporter-fleet"}) == 0
    for: 10m
    keep_firing_for: 5m
    labels:
      severity: warning
    annotations:
      summary: The fleet service or its database does not answer{{ with $labels.cluster }} in {{ . }}{{ end }}
      description: Nobody can read the fleet's bills. Nodes keep their records until it is back.
      runbook_url: docs/alerts.md#amdgpufleetservicedown
  - alert: AMDGPUFleetRecordsWaiting
    expr: count by (cluster) (amdgpu_exporter_feature_up{job="rocm-exporter", feature="fleet"} == 0)
    for: 30m
    keep_firing_for: 5m
    labels:
      severity: warning
    annotations:
      summary: 'Nodes that cannot send to the fleet service{{ with $labels.cluster }} in {{ . }}{{ end }}: {{ $value }}'
      description: If one is removed now, its use goes unbilled. The exporter's log says why.
      runbook_url: docs/alerts.md#amdgpufleetrecordswaiting
  - alert: AMDGPUFleetNodesSilent
    expr: max by (cluster) (amdgpu_fleet_silent_nodes{job="rocm-exporter-fleet"}) > 0
    for: 30m
    keep_firing_for: 5m
    labels:
      severity: warning
    annotations:
      summary: 'Nodes that have stopped reporting without a goodbye: {{ $value }}'
      description: Bills are incomplete until each returns or is retired. The service's page names them.
      runbook_url: docs/alerts.md#amdgpufleetnodessilent
- name: amdgpu-hints
  rules:
  - alert: AMDGPUStraggler
    expr: holder:amdgpu_busy_clock:ratio_to_job{job="rocm-exporter"} < 0.8
    for: 15m
    keep_firing_for: 5m
    labels:
      severity: info
    annotations:
      summary: '{{ $labels.instance }}, GPU {{ $labels.gpu }}{{ with $labels.partition }} partition {{ . }}{{ end }}: runs at {{ $value | humanizePercentage }} of the clock of the other GPUs of {{ with $labels.workload }}{{ $labels.namespace }}/{{ . }}{{ else }}{{ if $labels.pod }}{{ $labels.namespace }}/{{ $labels.pod }}{{ else }}{{ or $labels.container $labels.container_id }}{{ end }}{{ end }}'
      description: A job that works in step waits for its slowest GPU. This may be wrong if the GPU has heavier work than the others, which lowers its clock at the same power.{{ with printf "group by (serial) (amdgpu_info{job='rocm-exporter',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,serial!=''})" $labels.instance $labels.cluster (or $labels.gpu ".*") (or $labels.partition ".*") | query }} Serial:{{ range $i, $_ := sortByLabel "serial" . }}{{ if $i }},{{ end }} {{ .Labels.serial }}{{ end }}.{{ end }}{{ with printf "topk(10, group by (namespace, pod, container, container_id) (last_over_time(holder:amdgpu_held:info{job='rocm-exporter',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,partition=~%[4]q}[15m])))" $labels.instance $labels.cluster (or $labels.gpu ".*") (or $labels.partition ".*") | query }} Lately on it:{{ range $i, $_ := sortByLabel "container_id" . }}{{ if $i }},{{ end }} {{ if .Labels.pod }}{{ .Labels.namespace }}/{{ .Labels.pod }}{{ else }}{{ or .Labels.container .Labels.container_id }}{{
        end }}{{ end }}.{{ end }}
      runbook_url: docs/alerts.md#amdgpustraggler
  - alert: AMDGPUPowerCapLow
    expr: gpu:amdgpu_power_cap:ratio_to_model{job="rocm-exporter"} < 0.9
    for: 15m
    keep_firing_for: 5m
    labels:
      severity: info
    annotations:
      summary: '{{ $labels.instance }}, GPU {{ $labels.gpu }}{{ with $labels.partition }} partition {{ . }}{{ end }}: its power cap is {{ $value | humanizePercentage }} of its model''s usual'
      description: It slows down earlier than the others. This may be wrong if it is capped on purpose, as for its rack's power.{{ with printf "group by (serial) (amdgpu_info{job='rocm-exporter',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,serial!=''})" $labels.instance $labels.cluster (or $labels.gpu ".*") (or $labels.partition ".*") | query }} Serial:{{ range $i, $_ := sortByLabel "serial" . }}{{ if $i }},{{ end }} {{ .Labels.serial }}{{ end }}.{{ end }}{{ with printf "topk(10, group by (namespace, pod, container, container_id) (last_over_time(holder:amdgpu_held:info{job='rocm-exporter',instance=%[1]q,cluster=%[2]q,gpu=~%[3]q,partition=~%[4]q}[15m])))" $labels.instance $labels.cluster (or $labels.gpu ".*") (or $labels.partition ".*") | query }} Lately on it:{{ range $i, $_ := sortByLabel "container_id" . }}{{ if $i }},{{ end }} {{ if .Labels.pod }}{{ .Labels.namespace }}/{{ .Labels.pod }}{{ else }}{{ or .Labels.container .Labels.container_id }}{{ end }}{{ end }}.{{ end }}
      runbook_url: docs/alerts.md#amdgpupowercaplow
  - alert: AMDGPUJobSeemsHung
    expr: max without (gpu) (holder:amdgpu_busy_power:ratio_to_cap{job="rocm-exporter"}) < 0.35 and max without (gpu) (holder:amdgpu_busy_seconds:rate10m{job="rocm-exporter"} > 0.95) unless on (job, cluster, instance, container_id) (holder:amdgpu_busy_seconds:rate10m{job="rocm-exporter"} and on (job, cluster, instance, gpu) (amdgpu_gpu_nic_info{hw_id="", job="rocm-exporter"} and on (job, cluster, instance, nic) nic:amdgpu_transmit_bytes:rate10m{job="rocm-exporter"}) or holder:amdgpu_busy_seconds:rate10m{job="rocm-exporter"} and on (job, cluster, instance) (nic:amdgpu_transmit_bytes:rate10m{job="rocm-exporter"} and on (job, cluster, instance, nic) amdgpu_nic_info{job="rocm-exporter", virtual_function="true"}) or (holder:amdgpu_busy_seconds:rate10m{job="rocm-exporter"} unless on (job, cluster, instance, gpu) amdgpu_gpu_nic_info{hw_id="", job="rocm-exporter"}) and on (job, cluster, instance) nic:amdgpu_transmit_bytes:rate10m{job="rocm-exporter"})
    for: 30m
    keep_firing_for: 5m
    labels:
      severity: info
    annotations:
      summary: '{{ $labels.instance }}: {{ if $labels.pod }}{{ $labels.namespace }}/{{ $labels.pod }}{{ else }}{{ or $labels.container $labels.container_id }}{{ end }} keeps its GPUs busy, on little power'
      description: GPUs that wait in a collective call look so, and no RDMA is seen on their NICs. This may be wrong for work that mostly waits for memory, TCP or a NIC that is not read, and for firmware that shows an idle GPU as busy.
      runbook_url: docs/alerts.md#amdgpujobseemshung
  - alert: AMDGPUFirmwareMixed
    expr: group by (job, cluster, instance) (count by (job, cluster, instance, model, device_id, component) (instance:amdgpu_gpus_by_version:count{job="rocm-exporter"}) > 1)
    for: 1h
    keep_firing_for: 5m
    labels:
      severity: info
    annotations:
      summary: '{{ $labels.instance }}: GPUs of one model have different firmware'
      description: The health dashboard lists the versions. This may be harmless, as after a board was replaced with one of another batch.
      runbook_url: docs/alerts.md#amdgpufirmwaremixed
  - alert: AMDGPUVersionUnusual
    expr: group by (job, cluster, instance) (instance:amdgpu_gpus_by_version:count{job="rocm-exporter"} and on (job, cluster, model, device_id, component) (sum by (job, cluster, model, device_id, component, version) (job:amdgpu_gpus_by_version:count{job="rocm-exporter"}) > on (job, cluster, model, device_id, component) group_left () sum by (job, cluster, model, device_id, component) (job:amdgpu_gpus_by_version:count{job="rocm-exporter"}) / 2) unless on (job, cluster, model, device_id, component, version) (sum by (job, cluster, model, device_id, component, version) (job:amdgpu_gpus_by_version:count{job="rocm-exporter"}) > on (job, cluster, model, device_id, component) group_left () sum by (job, cluster, model, device_id, component) (job:amdgpu_gpus_by_version:count{job="rocm-exporter"}) / 2)) unless on (job, cluster, instance) count by (job, cluster, instance, model, device_id, component) (instance:amdgpu_gpus_by_version:count{job="rocm-exporter"}) > 1
    for: 1h
    keep_firing_for: 5m
    labels:
      severity: info
    annotations:
      summary: '{{ $labels.instance }}: its driver or firmware differs from that of most GPUs of its model'
      description: The health dashboard lists the versions. This is expected during an upgrade.
      runbook_url: docs/alerts.md#amdgpuversionunusual
