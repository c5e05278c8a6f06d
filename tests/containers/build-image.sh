#!/bin/sh
# Builds image.tar in the current folder, as `docker save` would, from this machine's static busybox.
set -eu
mkdir -p image/root/bin image/root/etc image/root/tmp image/root/app
cd image
cp "$(command -v busybox)" root/bin/
for program in $(busybox --list); do
    [ "$program" = busybox ] || ln -s busybox "root/bin/$program"
done
echo "in the image" >root/etc/marker
echo "root:x:0:0::/:/bin/sh" >root/etc/passwd
echo "root:x:0:" >root/etc/group
chmod 1777 root/tmp
tar --owner=0 --group=0 -C root -cf layer.tar .
architecture=$(uname -m | sed 's/x86_64/amd64/; s/aarch64/arm64/')
cat >config.json <<END
{"architecture": "$architecture", "os": "linux",
 "config": {"Env": ["PATH=/bin", "NVIDIA_VISIBLE_DEVICES=all", "FROM_IMAGE=yes"], "WorkingDir": "/app",
            "Entrypoint": ["/bin/false"]},
 "rootfs": {"type": "layers", "diff_ids": ["sha256:$(sha256sum layer.tar | cut -c-64)"]}}
END
echo '[{"Config": "config.json", "RepoTags": ["localhost/test:latest"], "Layers": ["layer.tar"]}]' >manifest.json
tar -cf ../image.tar manifest.json config.json layer.tar
