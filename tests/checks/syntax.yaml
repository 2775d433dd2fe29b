sources:
  in: {type: stdin}
  in: {type: tick}
