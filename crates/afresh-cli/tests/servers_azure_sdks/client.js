// Prints one token after another, from Microsoft's @azure/identity. It knows nothing of afresh.
const identity = require("@azure/identity");

async function main() {
  const credential =
    process.argv[2] === "default"
      ? new identity.DefaultAzureCredential()
      : new identity.ManagedIdentityCredential({ clientId: process.env.AZURE_CLIENT_ID });
  for (;;) {
    const { token } = await credential.getToken("https://vault.azure.net/.default");
    console.log("token", token);
    await new Promise((resolve) => setTimeout(resolve, 100));
  }
}

main();
