#!/bin/sh
# The image's entry point. It finds the settings where Kafka's official image does, and fills in
# the same gaps. Options go to `klamm serve`, `check-health` asks that node, and the rest is for `klamm`.
set -eu

case ${1:--} in
-* | check-health) ;;
*) exec klamm "$@" ;;
esac

file=
for mounted in /mnt/shared/config/server.properties /etc/klamm/server.properties; do
    [ ! -e "$mounted" ] || file=$mounted
done

if [ -n "${KAFKA_ADVERTISED_LISTENERS-}" ]; then
    everywhere=$(printf %s "$KAFKA_ADVERTISED_LISTENERS" | sed -E 's|://[^,]*:|://:|g')
    grep -qs '^ *listeners' "$file" || export KAFKA_LISTENERS="${KAFKA_LISTENERS:-$everywhere}"
elif [ -z "$file${KAFKA_LISTENERS-}" ]; then
    # A lone node that is reached through a mapped port.
    export KAFKA_LISTENERS=PLAINTEXT://:9092 KAFKA_ADVERTISED_LISTENERS=PLAINTEXT://localhost:9092
fi
[ -n "$file${KAFKA_LOG_DIRS-}${KAFKA_LOG_DIR-}" ] || export KAFKA_LOG_DIRS=/var/lib/klamm

if [ "${1-}" != check-health ]; then
    exec klamm serve ${file:+"$file"} "$@"
elif [ -n "${KLAMM_BROKERS-}${KLAMM_CLIENT_CONFIG-}" ]; then
    exec klamm health --timeout 2s
else
    exec klamm health --timeout 2s --node ${file:+"$file"}
fi
