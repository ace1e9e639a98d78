#!/bin/sh
# Apptainer sources this inside the container; apptainer.env binds it there.
# Unless it has --no-eval, Apptainer has by now expanded the ${PLATFORM} that is meant for the loader.
case ${LD_PRELOAD:-} in
/usr/lib/cordon/*/libcordon-gate.so*)
    export LD_PRELOAD="/usr/lib/cordon/\${PLATFORM}/libcordon-gate.so${LD_PRELOAD#*/libcordon-gate.so}"
    ;;
esac
