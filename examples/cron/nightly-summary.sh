#!/bin/sh
# Print today's summary of a log. Run it as often as you like: the model runs once a day.
#
#   30 6 * * *  PATH=$HOME/.local/bin:$PATH  nightly-summary.sh app /var/log/app.log
set -eu
umask 077
name=$1 log=$2 today=$(date +%F)

# A replay must send the same value, and the log keeps growing, so the first run of the day takes a
# snapshot. It is a copy of what was said: this script keeps it, privately, until the next day's run.
snapshots=${XDG_STATE_HOME:-$HOME/.local/state}/nightly-summary/$name
mkdir -p "$snapshots"
if [ ! -s "$snapshots/$today" ]; then
  tail -n 200 "$log" >"$snapshots/$today.$$"
  # A link, so that of two runs at once only one snapshot counts. An empty log is refused below.
  [ ! -s "$snapshots/$today.$$" ] || ln "$snapshots/$today.$$" "$snapshots/$today" || true
  rm "$snapshots/$today.$$"
fi
find "$snapshots" -type f ! -name "$today*" -exec rm {} +

exec ql3 prompt execute ops/summarize-log --file "log=$snapshots/$today" \
  --request-id "summary-$name-$today" --keep 7d
