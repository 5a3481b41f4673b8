#!/bin/sh
# Runs a command on a host of its own, so that a kubelet changes nothing of this machine.
set -eu

if [ "$1" != --inside ]; then
    export KUBELET_CGROUP="rocm-exporter-kubelet-$$"
    groups=$(findmnt --noheadings --list --types cgroup,cgroup2 --output TARGET | sort -u)
    # A kubelet leaves its cgroups behind. They are empty once the PID namespace has ended.
    trap 'for tree in $groups; do
        find "$tree/$KUBELET_CGROUP" -depth -type d -exec rmdir {} +; done' EXIT
    trap 'exit 1' INT TERM
    for tree in $groups; do mkdir "$tree/$KUBELET_CGROUP"; done
    unshare --mount --pid --kill-child --uts --ipc --mount-proc "$0" --inside "$@"
    exit
fi
shift

for folder in /run /var/lib /var/log; do mount -t tmpfs tmpfs $folder; done
mount --bind /dev/null /dev/kmsg
# A kubelet sets these for the whole machine. Show it the values that it wants, and let it set none.
mount --bind /proc/sys /proc/sys
mount -o remount,bind,ro /proc/sys
# Those below net belong to a network namespace, which here is the test's or a pod's.
mount --bind /proc/sys/net /proc/sys/net
mount -o remount,bind,rw /proc/sys/net
for setting in vm/overcommit_memory=1 kernel/panic=10 kernel/panic_on_oops=1; do
    file=$(mktemp -p /run)
    echo "${setting#*=}" > "$file"
    mount --bind "$file" "/proc/sys/${setting%=*}"
done
# As PID 1, the shell stays to reap what the container runtimes orphan.
"$@"
exit
