#!/bin/sh
# An enroot pre-start hook, for /etc/enroot/hooks.d. It runs on the host, and so also covers Slurm's pyxis.
set -eu
gate=/usr/lib/cordon/libcordon-gate.so
[ -r $gate ] && [ -d /run/cordon ] || exit 0

for folder in ${gate%/*} /run/cordon; do
    echo "$folder $folder none x-create=dir,bind,ro,nosuid,nodev"
done | enroot-mount --root "$ENROOT_ROOTFS" -

if ! lines=$(/usr/bin/cordon run --print-environment --root "$ENROOT_ROOTFS" --env-file "$ENROOT_ENVIRON" 2>/dev/null); then
    # The user's own library path can keep cordon from starting.
    others=$(sed -n 's/^LD_PRELOAD=//p' "$ENROOT_ENVIRON" | tail -n 1)
    case $others in *libcordon-gate*) exit 0 ;; esac
    lines="LD_PRELOAD=${gate%/*}/\${PLATFORM}/${gate##*/}${others:+:$others}"
fi
printf '%s\n' "$lines" >>"$ENROOT_ENVIRON"
