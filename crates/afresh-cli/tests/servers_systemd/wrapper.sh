#!/bin/sh
# `afresh run` as a unit's main process.
# shellcheck source=crates/afresh-cli/tests/servers_systemd/helpers.sh
. /helpers.sh

service() {
    printf '[Service]\nType=notify\nWatchdogSec=10\nTimeoutStopSec=5\n'
    echo "ExecStart=/usr/local/bin/afresh run --file /etc/app.conf --min-interval 0 $*"
}
answers() { [ "$(nc 127.0.0.1 8000 </dev/null)" = "$1" ]; }
outlives_its_watchdog() {
    age=$(($(property "$1" WatchdogTimestampMonotonic) - $(property "$1" ActiveEnterTimestampMonotonic)))
    [ $age -gt 15000000 ] && has "$1" ActiveState '^active'
}

echo one >/etc/app.conf
printf '[Socket]\nListenStream=127.0.0.1:8000\n' | unit app.socket
service --ready notify -- /usr/local/bin/server | unit app.service
# This one knows nothing of systemd.
service -- sleep 1000 | unit plain.service
systemctl start app.socket plain

# The first client starts the unit, which is not active before the program is ready.
answers one &
eventually has app StatusText '^warming up'
has app ActiveState activating
touch /run/warm
wait $!
eventually has app ActiveState '^active'
pid=$(property app MainPID)

rm /run/warm
echo two >/etc/app.conf
eventually has app StatusText '^warming up'
has app ActiveState reloading
answers two &
touch /run/warm
wait $!
eventually has app StatusText '^serving; afresh: unverified'

eventually outlives_its_watchdog app
eventually outlives_its_watchdog plain
has app MainPID "^$pid$"

# A program that feeds the watchdog itself is the one to be watched.
kill -STOP "$(cat /run/server.pid)"
eventually has app Result watchdog
has plain ActiveState '^active'
