#!/bin/sh
# Makes a private authority and one certificate for Dask's scheduler, workers and clients.
# Whoever holds dask.key can run code on the cluster.
set -eu
folder=${1:-certificates}
if [ -e "$folder/dask.key" ]; then
    echo "$folder already holds a key" >&2
    exit 1
fi
umask 077
mkdir -p "$folder"
cd "$folder"
key="-newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 825"
openssl req -x509 $key -subj "/CN=ctxdask authority" -keyout ca.key -out ca.pem \
    -addext "keyUsage=critical,keyCertSign"
openssl req -x509 $key -subj "/CN=ctxdask" -CA ca.pem -CAkey ca.key -keyout dask.key -out dask.pem \
    -addext "basicConstraints=critical,CA:FALSE" -addext "extendedKeyUsage=serverAuth,clientAuth"
rm ca.key
