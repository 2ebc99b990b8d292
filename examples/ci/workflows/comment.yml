# Keeps one comment with perfsuite's reports on each pull request, a fork's too.
# It has a token that can write, so it checks nothing out, and only quotes the reports.
name: Performance comment

on:
  workflow_run:
    workflows: [Pre-merge performance]
    types: [completed]

permissions:
  actions: read
  pull-requests: write

concurrency: perf-comment-${{ github.event.workflow_run.head_repository.id }}-${{ github.event.workflow_run.head_branch }}

jobs:
  comment:
    if: >-
      github.event.workflow_run.event == 'pull_request' &&
      contains(fromJSON('["success", "failure", "timed_out"]'), github.event.workflow_run.conclusion)
    runs-on: ubuntu-latest
    steps:
      - uses: actions/download-artifact@v7
        with:
          pattern: perfsuite-*
          merge-multiple: true
          path: ${{ runner.temp }}/reports
          run-id: ${{ github.event.workflow_run.id }}
          github-token: ${{ github.token }}
      - name: Comment
        shell: bash
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
          HEAD_REPO: ${{ github.event.workflow_run.head_repository.full_name }}
          HEAD_BRANCH: ${{ github.event.workflow_run.head_branch }}
          HEAD_SHA: ${{ github.event.workflow_run.head_sha }}
          CONCLUSION: ${{ github.event.workflow_run.conclusion }}
          RUN_URL: ${{ github.event.workflow_run.html_url }}
          MARK: <!-- perfsuite -->
        run: |
          # The event names no pull request for a fork, and an artifact could name any.
          measured='.[] | select(.head.sha == env.HEAD_SHA and .head.repo.full_name == env.HEAD_REPO) | .number'
          number=$(gh api -X GET "repos/$GH_REPO/pulls" -f head="${HEAD_REPO%%/*}:$HEAD_BRANCH" --jq "$measured")
          if [[ ! $number =~ ^[0-9]+$ ]]; then
            echo "::notice::No comment, since $HEAD_SHA is not the head of exactly one open pull request."
            exit
          fi

          mkdir -p "$RUNNER_TEMP/reports"
          mapfile -d '' reports < <(find "$RUNNER_TEMP/reports" -maxdepth 1 -type f -name '*.md' -print0 | sort -z)
          {
            echo "$MARK"
            echo "[The run]($RUN_URL) for $HEAD_SHA ended in **$CONCLUSION**. The pull request's own code wrote what is quoted."
            for report in "${reports[@]:0:20}"; do
              printf '\n'
              tr -d '\r\0' < "$report" | sed 's/^/> /' > quoted.md
              head -c $((60000 / ${#reports[@]})) quoted.md > shown.md # a comment holds 65,536
              iconv -c -f utf-8 -t utf-8 shown.md || true # the cut may split a character
              cmp -s quoted.md shown.md || printf '\n\nThe rest is in the summary of the run.'
              printf '\n'
            done
          } > comment.md

          # Every workflow comments as the same user, so its last comment may be another's.
          ours='.[] | select(.user.login == "github-actions[bot]" and (.body | startswith(env.MARK))) | .id'
          ids=$(gh api --paginate "repos/$GH_REPO/issues/$number/comments" --jq "$ours")
          if [ -n "$ids" ]; then
            gh api --silent -X PATCH "repos/$GH_REPO/issues/comments/${ids##*$'\n'}" -F body=@comment.md
          else
            gh api --silent "repos/$GH_REPO/issues/$number/comments" -F body=@comment.md
          fi
