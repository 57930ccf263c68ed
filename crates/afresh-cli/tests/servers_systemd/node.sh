#!/bin/sh
# The shipped unit of `afresh node`, beside etcd as kubespray installs it. There is no API server.
# shellcheck source=crates/afresh-cli/tests/servers_systemd/helpers.sh
. /helpers.sh

ssl=/etc/ssl/etcd/ssl
mkdir -p $ssl /etc/kubernetes/manifests
put() { cp "/pairs/$1.crt" $ssl/member.pem && cp "/pairs/$1.key" $ssl/member-key.pem; }
put old
cp /pairs/ca.crt $ssl/ca.pem
chown -R nobody $ssl
chmod 700 $ssl
cat >/etc/kubernetes/admin.conf <<EOF
current-context: c
contexts: [{name: c, context: {cluster: c, user: u}}]
clusters: [{name: c, cluster: {server: "https://127.0.0.1:1", certificate-authority: /pairs/ca.crt}}]
users: [{name: u, user: {token: none}}]
EOF
cat >/etc/etcd.env <<EOF
ETCD_DATA_DIR=/var/lib/etcd
ETCD_LISTEN_CLIENT_URLS=https://127.0.0.1:2379
ETCD_ADVERTISE_CLIENT_URLS=https://127.0.0.1:2379
ETCD_CLIENT_CERT_AUTH=true
ETCD_CERT_FILE=$ssl/member.pem
ETCD_KEY_FILE=$ssl/member-key.pem
EOF
unit etcd.service <<EOF
[Service]
Type=notify
User=nobody
StateDirectory=etcd
Environment="ETCD_NAME=a b" FLAGS=--trusted-ca-file=$ssl/ca.pem
EnvironmentFile=/etc/etcd.env
EnvironmentFile=-/etc/default/etcd
ExecStart=/usr/local/bin/etcd \$FLAGS
NotifyAccess=all
Restart=always
EOF
systemctl start etcd
sh /guide/start | grep etcd.service
pid=$(property etcd MainPID)
eventually has afresh-node StatusText '^current'

in_use() { afresh status 127.0.0.1:9779 | awk '/member.pem/ && $2 == "current" { print $7 }'; }
old=$(in_use)
is_renewed() { new=$(in_use) && [ "$new" ] && [ "$new" != "$old" ]; }
put new
eventually is_renewed

afresh status 127.0.0.1:9779 | grep ca.pem

mkdir /etc/default
echo 'ETCD_SNAPSHOT_COUNT=5000 # systemd takes this for a part of the value' >/etc/default/etcd
eventually has afresh-node StatusText '^invalid.*ETCD_SNAPSHOT_COUNT'
echo ETCD_SNAPSHOT_COUNT=5000 >/etc/default/etcd
eventually has afresh-node StatusText '^stale.*--restart-units etcd'
has etcd MainPID "^$pid$"

echo 'AFRESH_NODE_FLAGS=--no-lease --restart-units etcd' >/etc/default/afresh-node
systemctl restart afresh-node
eventually has afresh-node StatusText '^current'
grep -q ETCD_SNAPSHOT_COUNT=5000 "/proc/$(property etcd MainPID)/environ"

# A unit that an operator has stopped is not missed.
systemctl stop etcd
eventually has afresh-node StatusText '^no rules'
