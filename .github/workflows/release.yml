name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  ci:
    uses: ./.github/workflows/ci.yml

  release:
    needs: ci
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    permissions:
      contents: write
      packages: write
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Install the tools
        run: |
          rustup toolchain install 1.95 --profile minimal --target aarch64-unknown-linux-gnu
          rustup default 1.95
          sudo apt-get update
          sudo apt-get install -y buildah gcc-aarch64-linux-gnu qemu-user skopeo
      - name: Check that the tag names the version
        run: cargo pkgid --package afresh-cli | grep -E "[#@]${GITHUB_REF_NAME#v}\$"
      - name: Build
        run: tools/release
      - name: Run the drill with the optimised binary
        run: target/release/static/afresh drill
      - name: Publish
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          version=${GITHUB_REF_NAME#v}
          registry=ghcr.io/${GITHUB_REPOSITORY_OWNER,,}
          skopeo login --username "$GITHUB_ACTOR" --password-stdin ghcr.io <<<"$GH_TOKEN"
          helm registry login --username "$GITHUB_ACTOR" --password-stdin ghcr.io <<<"$GH_TOKEN"
          skopeo copy --all "oci-archive:target/dist/afresh-$version.oci.tar" "docker://$registry/afresh:$version"
          for chart in target/dist/*.tgz; do helm push "$chart" "oci://$registry/charts"; done
          gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes target/dist/*
