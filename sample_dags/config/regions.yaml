north:
  schedule: "0 5 * * *"
  stores: [leeds, york]
south:
  schedule: "30 5 * * *"
  stores: [bath, dover, exeter]
