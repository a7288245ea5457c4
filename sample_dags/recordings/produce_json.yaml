interactions:
- request:
    body: null
    headers:
      Accept:
      - '*/*'
      Connection:
      - keep-alive
    method: GET
    uri: http://127.0.0.1:8642/v3/channels?forHandle=birdsong
  response:
    body:
      string: '{"items": [{"uploads": "uploads-of-birdsong"}]}'
    headers:
      Content-Length:
      - '47'
      Content-Type:
      - application/json
    status:
      code: 200
      message: OK
- request:
    body: null
    headers:
      Accept:
      - '*/*'
      Connection:
      - keep-alive
    method: GET
    uri: http://127.0.0.1:8642/v3/playlistItems?playlistId=uploads-of-birdsong&page=1
  response:
    body:
      string: '{"items": [{"videoId": "v0"}, {"videoId": "v1"}, {"videoId": "v2"},
        {"videoId": "v3"}, {"videoId": "v4"}], "nextPageToken": "2"}'
    headers:
      Content-Length:
      - '128'
      Content-Type:
      - application/json
    status:
      code: 200
      message: OK
- request:
    body: null
    headers:
      Accept:
      - '*/*'
      Connection:
      - keep-alive
    method: GET
    uri: http://127.0.0.1:8642/v3/playlistItems?playlistId=uploads-of-birdsong&page=2
  response:
    body:
      string: '{"items": [{"videoId": "v5"}, {"videoId": "v6"}, {"videoId": "v7"}]}'
    headers:
      Content-Length:
      - '68'
      Content-Type:
      - application/json
    status:
      code: 200
      message: OK
- request:
    body: null
    headers:
      Accept:
      - '*/*'
      Connection:
      - keep-alive
    method: GET
    uri: http://127.0.0.1:8642/v3/videos?id=v0%2Cv1%2Cv2%2Cv3%2Cv4
  response:
    body:
      string: '{"items": [{"id": "v0", "title": "Blackbird at dawn", "publishedAt":
        "2024-01-15T06:00:00Z", "statistics": {"viewCount": "1200", "likeCount": "40"}},
        {"id": "v1", "title": "Wren at dawn", "publishedAt": "2024-02-15T06:00:00Z",
        "statistics": {"viewCount": "2177", "likeCount": "71"}}, {"id": "v2", "title":
        "Robin at dawn", "publishedAt": "2024-03-15T06:00:00Z", "statistics": {"viewCount":
        "5108", "likeCount": "102"}}, {"id": "v3", "title": "Nightingale at dawn",
        "publishedAt": "2024-04-15T06:00:00Z", "statistics": {"viewCount": "9993"}},
        {"id": "v4", "title": "Skylark at dawn", "publishedAt": "2024-05-15T06:00:00Z",
        "statistics": {"viewCount": "16832", "likeCount": "164"}}]}'
    headers:
      Content-Length:
      - '681'
      Content-Type:
      - application/json
    status:
      code: 200
      message: OK
- request:
    body: null
    headers:
      Accept:
      - '*/*'
      Connection:
      - keep-alive
    method: GET
    uri: http://127.0.0.1:8642/v3/videos?id=v5%2Cv6%2Cv7
  response:
    body:
      string: '{"items": [{"id": "v5", "title": "Song thrush at dawn", "publishedAt":
        "2024-06-15T06:00:00Z", "statistics": {"viewCount": "25625", "likeCount":
        "195"}}, {"id": "v6", "title": "Curlew at dawn", "publishedAt": "2024-07-15T06:00:00Z",
        "statistics": {"viewCount": "36372", "likeCount": "226"}}, {"id": "v7", "title":
        "Tawny owl at dawn", "publishedAt": "2024-08-15T06:00:00Z", "statistics":
        {"viewCount": "49073", "likeCount": "257"}}]}'
    headers:
      Content-Length:
      - '433'
      Content-Type:
      - application/json
    status:
      code: 200
      message: OK
version: 1
