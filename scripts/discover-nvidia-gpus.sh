#!/bin/sh
# A discovery script for NVIDIA GPUs that needs only nvidia-smi. It serves Allot and Spark alike:
#
#   spark.worker.resource.gpu.discoveryScript /path/to/discover-nvidia-gpus.sh
#
# Allot finds these cards without any script; this one is a starting point for leaving some out or describing them.
set -eu

# Not piped straight into awk, which would hide a failure behind an empty list.
if ! cards=$(nvidia-smi --query-gpu=index,uuid,memory.total,name --format=csv,noheader,nounits); then
    echo "nvidia-smi failed: $cards" >&2
    exit 1
fi

printf '%s\n' "$cards" | awk -F ', *' '
    $1 ~ /^[0-9]+$/ {
        gsub(/["\\\r]/, "")
        memory = ($3 ~ /^[0-9]+$/) ? ", \"memory_mib\": " $3 : ""
        addresses = addresses comma "\"" $1 "\""
        attributes = attributes comma "\"" $1 "\": {\"uuid\": \"" $2 "\", \"model\": \"" $4 "\"" memory "}"
        comma = ", "
    }
    END { print "{\"name\": \"gpu\", \"addresses\": [" addresses "], \"attributes\": {" attributes "}}" }
'
