# Lists pods once a second with kubeclient.
require "kubeclient"

if ENV["KUBERNETES_SERVICE_HOST"]
  account = "/var/run/secrets/kubernetes.io/serviceaccount"
  url = "https://#{ENV["KUBERNETES_SERVICE_HOST"]}:#{ENV["KUBERNETES_SERVICE_PORT"]}"
  auth = { bearer_token_file: "#{account}/token" }
  ssl = { ca_file: "#{account}/ca.crt" }
else
  context = Kubeclient::Config.read(ENV["KUBECONFIG"]).context
  url, auth, ssl = context.api_endpoint, context.auth_options, context.ssl_options
end
client = Kubeclient::Client.new(url, "v1", auth_options: auth, ssl_options: ssl)

loop do
  begin
    client.get_pods(namespace: "default")
  rescue Kubeclient::HttpError => error
    warn error.message
  end
  sleep 1
end
