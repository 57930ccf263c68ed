# shellcheck shell=sh
# For the scripts that run in the guest.

# eventually COMMAND...: an emulated machine is slow.
eventually() {
    end=$(($(date +%s) + 120))
    until "$@" >/tmp/last 2>&1; do
        [ "$(date +%s)" -lt $end ] || { echo "never: $*" && cat /tmp/last && exit 1; }
        sleep 0.3
    done
}

property() { systemctl show --value --property "$2" "$1"; }

# has UNIT PROPERTY PATTERN
has() { property "$1" "$2" | tee /dev/stderr | grep -q -e "$3"; }

# unit NAME <TEXT
unit() {
    mkdir -p "$(dirname "/etc/systemd/system/$1")"
    cat >"/etc/systemd/system/$1"
    systemctl daemon-reload
}
