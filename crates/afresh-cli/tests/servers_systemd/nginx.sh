#!/bin/sh
# The steps of docs/guides/host.md, with Debian's own unit for nginx.
# shellcheck source=crates/afresh-cli/tests/servers_systemd/helpers.sh
. /helpers.sh

live=/etc/letsencrypt/live/site
mkdir -p $live /etc/afresh /etc/nginx /var/log/nginx /var/lib/nginx
cat >/etc/nginx/nginx.conf <<EOF
user nobody nogroup;
pid /run/nginx.pid;
events {}
http { server { listen 443 ssl; ssl_certificate $live/fullchain.pem; ssl_certificate_key $live/privkey.pem; } }
EOF
put() { cp "/pairs/$1.crt" $live/fullchain.pem && cp "/pairs/$2.key" $live/privkey.pem; }
serves() { openssl s_client -connect 127.0.0.1:443 </dev/null | openssl x509 | cmp - "/pairs/$1.crt"; }

put old old
systemctl start nginx
serves old

put new new
sh /guide/1 | grep " stale .*$live/fullchain.pem"
sh -e /guide/2
sh /guide/3 | grep nginx-443
eventually serves new
eventually has afresh StatusText '^current'
afresh ctl history | grep reload

put old old
eventually serves old
eventually has afresh StatusText '^current'
cp /guide/afresh.toml /etc/afresh
sh -e /guide/4
eventually has afresh StatusText '^current'

put new new
eventually serves new
eventually has afresh StatusText '^current'

# nginx reads the stage, so it starts although the source is broken.
put new old
eventually has afresh StatusText '^invalid.*does not match'
systemctl restart nginx
serves new

put new new
pid=$(property afresh MainPID)
sed -i 's/^name = .*/name = "web"/' /etc/afresh/afresh.toml
systemctl reload afresh
eventually sh -c 'afresh status | grep "^web  *current"'
has afresh MainPID "^$pid$"
systemctl stop afresh
has afresh Result success
