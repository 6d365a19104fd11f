#!/bin/sh
# The image's entry point. It finds the settings where Kafka's official image does, and fills in
# the same gaps. Options go to `klamm serve`, `check-health` asks that node, and the rest is for `klamm`.
set -eu

case ${1:--} in
-h | --help | -V | --version) exec klamm "$@" ;;
serve) shift ;;
-* | check-health) ;;
*) exec klamm "$@" ;;
esac

# A word that is neither an option nor its value names the file.
named='' previous=''
for word; do
    case $previous in
    --*=* | -- | [!-]* | '') case $word in -* | check-health) ;; *) named=$word ;; esac ;;
    esac
    previous=$word
done

defaults=$(dirname "$0")/container.properties
file=$defaults
for found in /etc/klamm/server.properties /mnt/shared/config/server.properties; do
    [ ! -e "$found" ] || file=$found
done
file=${named:-$file}

listen_as_advertised() {
    [ -n "${KAFKA_ADVERTISED_LISTENERS-}" ] || return 0
    everywhere=$(printf %s "$KAFKA_ADVERTISED_LISTENERS" | sed -E 's|://[^,]*:|://:|g')
    export KAFKA_LISTENERS="${KAFKA_LISTENERS:-$everywhere}"
}

# Kafka's image needs a quorum once any variable is set, so no compose file for it gets the defaults.
defaults_fit() {
    [ -z "${KAFKA_CONTROLLER_QUORUM_VOTERS-}${KAFKA_CONTROLLER_QUORUM_BOOTSTRAP_SERVERS-}" ] &&
        printf %s "${KAFKA_LISTENERS:-${KAFKA_ADVERTISED_LISTENERS:-PLAINTEXT:}}" | grep -qE '(^|[, ])PLAINTEXT:'
}

if ! cmp -s "$file" "$defaults"; then
    grep -qs '^ *listeners' "$file" || listen_as_advertised
elif ! defaults_fit; then
    listen_as_advertised
    export KAFKA_ADVERTISED_LISTENERS="${KAFKA_ADVERTISED_LISTENERS-}"
fi

if [ "${1-}" != check-health ]; then
    [ -n "$named" ] || set -- "$file" "$@"
    exec klamm serve "$@"
elif [ -n "${KLAMM_BROKERS-}${KLAMM_CLIENT_CONFIG-}" ]; then
    exec klamm health --timeout 2s
else
    exec klamm health --timeout 2s --node "$file"
fi
