# usage: sh supervise.sh FOLDER COMMAND...
# Runs the server until standard input closes, then removes its folder. The pipe closes even if
# the owner dies by SIGKILL, when no exit handler would run.
folder=$1
shift
exec 3<&0
"$@" </dev/null 3<&- &
server=$!
(read -r _ <&3; kill -9 "$server") &
watcher=$!
trap 'kill -9 "$server"' HUP INT TERM
wait "$server" || wait "$server"
kill "$watcher" 2>/dev/null
rm -rf "$folder"
