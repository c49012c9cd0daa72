#!/bin/sh
# A worker made of curl alone: it sends a message, receives it, heartbeats while it works, and acks.
#
#   rowq serve &
#   examples/curl_worker.sh [http://127.0.0.1:8000]
#
# It sends $ROWQ_TOKEN if that is set, and ends when the queue has been empty for a second.
set -eu

server=${1:-http://127.0.0.1:8000}
queue=greetings

# post PATH [JSON]. It fails on any refusal, such as the 409 of a lost lease.
post() {
    # The token goes in on standard input, where `ps` does not show it.
    printf 'Authorization: Bearer %s\n' "${ROWQ_TOKEN:-}" |
        curl --silent --show-error --fail --header @- \
            --header 'Content-Type: application/json' --data "${2:-}" "$server/v1/$1"
}

work() {
    sleep 2
}

post "queues/$queue/messages" '{"payload": {"name": "Ada"}}'
echo

while :; do
    answer=$(post "queues/$queue/receive" '{"lease": 30, "wait": 1}')
    [ "$answer" != '{"messages":[]}' ] || break
    # The receipt is a message's last field. A real worker would use jq: .messages[0].receipt
    receipt=${answer##*'"receipt":"'}
    receipt=${receipt%%'"'*}

    work &
    job=$!
    while kill -0 "$job" 2>/dev/null; do
        if ! post "receipts/$receipt/renew" '{"lease": 30}' >/dev/null; then
            kill "$job" 2>/dev/null || true # Someone else may have the message by now.
            continue 2
        fi
        echo "renewed"
        sleep 1
    done

    if wait "$job"; then
        post "receipts/$receipt/ack" '{"result": "greeted"}'
        echo "acked"
    else
        post "receipts/$receipt/retry" '{"error": "the work failed"}'
    fi
done
