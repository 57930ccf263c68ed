// Lists pods once a second with @kubernetes/client-node.
import * as k8s from "@kubernetes/client-node";

const config = new k8s.KubeConfig();
config.loadFromDefault();
const api = config.makeApiClient(k8s.CoreV1Api);
setInterval(() => {
  api.listNamespacedPod({ namespace: "default" }).catch((error) => console.log(error.message));
}, 1000);
